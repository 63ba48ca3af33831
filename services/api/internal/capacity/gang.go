package capacity

import (
	"iter"
	"maps"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/topology"
)

// FitGang lists the places that have room for a whole gang, in the order in which the scheduler would take them.
// If label is not empty, the gang requires one domain of it.
func (s Shape) FitGang(nodes iter.Seq[*Node], label string, replicas int) *musterv1.FitResponse {
	// The scheduler takes a flagged node only if the gang fits nowhere without one.
	resp := s.fitGang(nodes, label, replicas, false)
	if len(resp.GetPlaces()) == 0 && resp.GetExcluded()[flagged] > 0 {
		return s.fitGang(nodes, label, replicas, true)
	}
	return resp
}

const flagged = "flagged"

// A gangSite's hosts each have the key of the site in place of a node.
type gangSite = topology.Site[placeKey]

func (s Shape) fitGang(nodes iter.Seq[*Node], label string, replicas int, useFlagged bool) *musterv1.FitResponse {
	resp := &musterv1.FitResponse{Excluded: map[string]int32{}}
	usesGPUs := slices.ContainsFunc(s, func(a amount) bool { return resources.UsesGPU(a.resource) })
	byKey := map[placeKey]gangSite{}
	for n := range nodes {
		tasks, whyNone := s.fitOn(n)
		switch {
		case tasks == 0:
			exclude(resp, n, whyNone)
		case label != "" && n.Labels[label] == "":
			resp.Excluded["without the label"]++
		case n.Flagged && !useFlagged:
			resp.Excluded[flagged]++
		default:
			key := placeOf(n, label)
			if !usesGPUs {
				key.gpuModel = ""
			}
			byKey[key] = append(byKey[key], topology.Host[placeKey]{Node: key, Position: topology.PositionOf(n.Labels), Room: int(tasks)})
			resp.Tasks += tasks
			resp.Nodes++
		}
	}
	var sites []gangSite
	for _, key := range slices.SortedFunc(maps.Keys(byKey), placeKey.compare) {
		sites = append(sites, byKey[key])
	}
	resp.Places = placesFor(sites, label, replicas)
	if len(resp.GetPlaces()) == 0 && len(sites) > 0 {
		resp.Roomiest = wholeSite(slices.MaxFunc(sites, func(a, b gangSite) int { return a.Room() - b.Room() }))
	}
	return resp
}

// placesFor lists the gang's options. With a label, each site is one of its domains, and is listed in place of
// the options within it.
func placesFor(sites []gangSite, label string, replicas int) (places []*musterv1.FitPlace) {
	listed := map[placeKey]bool{}
	for _, o := range topology.Options(sites, replicas) {
		switch key := o.Site[0].Node; {
		case label == "":
			key.domain = o.Domain
			places = append(places, key.place(o.Room, o.Nodes))
		case !listed[key]:
			listed[key] = true
			places = append(places, wholeSite(o.Site))
		}
	}
	return places
}

func wholeSite(site gangSite) *musterv1.FitPlace { return site[0].Node.place(site.Room(), len(site)) }
