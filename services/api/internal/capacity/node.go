// Package capacity works out what nodes have free: in sums, for a shape of task, and as a map. The
// arithmetic on one quantity is in model/resources. This package applies it to many nodes at once.
package capacity

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"unique"

	musterv1 "example.com/muster/proto/muster/v1"
	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/xslices"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
)

// A Node holds the part of a node's description that capacity depends on. Its slices and maps are shared by
// the nodes that are alike.
//
// A sequence of nodes is in order of backend and hostname. It may give the same Node each time, overwritten.
type Node struct {
	fleet.NodeKey
	Resources
	State fleet.NodeState
	// Ready tells an unavailable node whose pods still run from one that may be dead.
	Ready bool
	// Cordoned is set whatever the state.
	Cordoned bool
	GPUModel string
	Pools    []*musterv1.PoolPlatform
	// Labels has only those that were asked for.
	Labels map[string]string
	Taints []*operatorpb.Taint
	// Flagged says that the node keeps failing. Only FitGang needs it.
	Flagged bool
	// Taint is one that keeps away the task that is being fitted, as KEY[=VALUE]:EFFECT, or empty.
	Taint string
	// Shares are the parts of GPUs that jobs hold. They are included in the usage. Only Fit needs them.
	Shares []Share
	// DividedByDRA is the value of the node's resources.DRADividedLabel. Only Fit needs it.
	DividedByDRA string
}

// PoolPlatforms reads names of the form POOL/PLATFORM.
func PoolPlatforms(names []string) []*musterv1.PoolPlatform {
	return xslices.Map(names, func(name string) *musterv1.PoolPlatform {
		pool, platform, _ := strings.Cut(name, "/")
		return &musterv1.PoolPlatform{Pool: pool, Platform: platform}
	})
}

// Resources are what a node offers, and what its pods request.
type Resources struct {
	allocatable amounts
	layout      *resources.Layout
	Usage
	// requestedGPUs is the usage in physical GPUs, as far as it can be read. If it all can, gpusKnown is set.
	requestedGPUs resources.GPUCount
	gpusKnown     bool
}

// Usage is what a node's pods request. The zero value is unknown.
type Usage struct {
	usage, nonWorkflow amounts
	usageKnown         bool
}

// SetUsage replaces the usage.
func (r *Resources) SetUsage(u Usage) {
	r.Usage = u
	r.requestedGPUs, r.gpusKnown = r.gpusIn(u.usage)
}

// gpusIn turns the node's usage, or a part of it, into physical GPUs.
func (r *Resources) gpusIn(usage amounts) (gpus resources.GPUCount, known bool) {
	known = r.usageKnown
	for _, a := range usage {
		if !a.countsGPUs {
			continue
		}
		known = known && !a.invalid
		if a.value != 0 {
			gpus += r.layout.GPUsOf(a.resource, resources.InThousandths(a.resource, a.value))
		}
	}
	return gpus, known
}

// used is what pods request of a resource, if that is known.
func (r *Resources) used(resource string) (value int64, known bool) {
	usage, _ := r.usage.of(resource)
	return usage.value, r.usageKnown && !usage.invalid
}

// amounts is a slice, since a sum over 100,000 nodes would spend most of its time walking maps.
type amounts []amount

// An amount is in the units of resources.Amounts. Its value is zero if its quantity is invalid.
type amount struct {
	resource   string
	value      int64
	invalid    bool
	countsGPUs bool
}

func amountsOf(quantities map[string]string) amounts {
	parsed := make(amounts, 0, len(quantities))
	for resource, text := range quantities {
		value, ok := resources.LargeAmount(resource, text)
		// Names that share their bytes take less memory, and are quicker to compare.
		resource = unique.Make(resource).Value()
		parsed = append(parsed, amount{resource: resource, value: value, invalid: !ok, countsGPUs: resources.CountsGPUs(resource)})
	}
	return parsed
}

// of is zero for a resource that is not listed.
func (list amounts) of(resource string) (_ amount, listed bool) {
	for _, a := range list {
		if a.resource == resource {
			return a, true
		}
	}
	return amount{}, false
}

func (list amounts) hasInvalid() bool {
	return slices.ContainsFunc(list, func(a amount) bool { return a.invalid })
}

// GPUs are a node's physical GPUs, as node-state has counted them. That spares reading every node's labels.
type GPUs struct {
	Model                  string
	Installed, Allocatable float64
	Division               resources.Division
}

// A Parser reads the quantities of many nodes. Most nodes are alike, so it reads each distinct
// object once.
type Parser struct {
	objects map[string]amounts
	layouts map[GPUs]*resources.Layout
}

// NewParser returns a parser for one read of the fleet.
func NewParser() *Parser {
	return &Parser{objects: map[string]amounts{}, layouts: map[GPUs]*resources.Layout{}}
}

// ParseResources reads a JSON object of resource names and quantities. The usage is left unknown.
func (p *Parser) ParseResources(allocatable []byte, gpus GPUs) (Resources, error) {
	parsed, err := p.parseObject(allocatable)
	return Resources{allocatable: parsed, layout: p.layoutOf(gpus)}, err
}

// ParseUsage reads two such objects. usage is nil if it is unknown.
func (p *Parser) ParseUsage(usage, nonWorkflow []byte) (Usage, error) {
	all, allErr := p.parseObject(usage)
	others, othersErr := p.parseObject(nonWorkflow)
	return Usage{usage: all, nonWorkflow: others, usageKnown: usage != nil}, errors.Join(allErr, othersErr)
}

func (p *Parser) layoutOf(gpus GPUs) *resources.Layout {
	if known, ok := p.layouts[gpus]; ok {
		return known
	}
	layout := gpus.Division.Layout(gpus.Model)
	layout.Installed = resources.GPUCountOf(gpus.Installed)
	layout.Allocatable = resources.GPUCountOf(gpus.Allocatable)
	p.layouts[gpus] = &layout
	return &layout
}

func (p *Parser) parseObject(object []byte) (amounts, error) {
	if known, ok := p.objects[string(object)]; ok || object == nil {
		return known, nil
	}
	var quantities map[string]string
	if err := json.Unmarshal(object, &quantities); err != nil {
		return nil, err
	}
	parsed := amountsOf(quantities)
	p.objects[string(object)] = parsed
	return parsed, nil
}
