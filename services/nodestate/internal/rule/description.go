package rule

import (
	"crypto/sha256"
	"slices"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/base/safetext"
	"example.com/muster/services/internal/model/report"
	"example.com/muster/services/internal/model/resources"
	"example.com/muster/services/internal/model/timeline"
)

// A Description is what one report says of a node.
type Description struct {
	Available bool
	// Unready is for a node that may be dead. A cordoned one is unavailable but still Ready.
	Unready bool
	// Digest tells whether two descriptions differ without reading either.
	Digest [16]byte
	// Details is nil when it has not been loaded, or there has been no report.
	Details *Details
	// FactsDigest tells whether a report begins a new phase without reading the last one.
	FactsDigest int64
	// These two are set only for a description that comes from a report. JSON is Details as it is stored.
	JSON  []byte
	Facts timeline.Facts
}

// Details are stored as JSON under these names, which the published view reads.
type Details struct {
	Conditions        []string                    `json:"conditions,omitempty"`
	Labels            map[string]string           `json:"labels,omitempty"`
	Taints            []*operatorpb.Taint         `json:"taints,omitempty"`
	Allocatable       map[string]string           `json:"allocatable,omitempty"`
	Capacity          map[string]string           `json:"capacity,omitempty"`
	ConditionDetails  []*operatorpb.NodeCondition `json:"condition_details,omitempty"`
	ProviderID        string                      `json:"provider_id,omitempty"`
	ScalingDown       bool                        `json:"scaling_down,omitempty"`
	BootID            string                      `json:"boot_id,omitempty"`
	InvalidQuantities []string                    `json:"invalid_quantities,omitempty"`
}

// Describe reads a report's body.
func Describe(body *operatorpb.UpdateNodeBody) (Description, error) {
	details := &Details{
		Conditions:        body.GetConditions(),
		Labels:            body.GetLabelFields(),
		Taints:            body.GetTaints(),
		Allocatable:       body.GetAllocatableFields(),
		Capacity:          body.GetCapacityFields(),
		ConditionDetails:  body.GetConditionDetails(),
		ProviderID:        body.GetProviderId(),
		ScalingDown:       body.GetScalingDown(),
		BootID:            safetext.Shorten(body.GetBootId(), report.MaxNameBytes),
		InvalidQuantities: resources.Invalid(body.GetAllocatableFields(), body.GetCapacityFields()),
	}
	encoded, err := details.Encode()
	if err != nil {
		return Description{}, err
	}
	hash := sha256.New()
	hash.Write(encoded)
	if body.GetAvailable() {
		hash.Write([]byte("available"))
	}
	d := Description{
		Available: body.GetAvailable(),
		Unready:   !body.GetAvailable() && !slices.Contains(body.GetConditions(), "Ready"),
		Digest:    [16]byte(hash.Sum(nil)),
		Details:   details,
		JSON:      encoded,
	}
	d.Facts = factsOf(d)
	d.FactsDigest = digestOf(d.Facts)
	return d, nil
}
