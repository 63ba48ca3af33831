package rule

import (
	"crypto/sha256"
	"encoding/json"
	"slices"

	operatorpb "example.com/muster/proto/operator"
	"example.com/muster/services/internal/quantity"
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
	// JSON is Details as it is stored. It is set only for a description that comes from a report.
	JSON []byte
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
		InvalidQuantities: quantity.Invalid(body.GetAllocatableFields(), body.GetCapacityFields()),
	}
	// Maps are encoded in key order, so equal details give equal bytes.
	encoded, err := json.Marshal(details)
	if err != nil {
		return Description{}, err
	}
	hash := sha256.New()
	hash.Write(encoded)
	if body.GetAvailable() {
		hash.Write([]byte("available"))
	}
	return Description{
		Available: body.GetAvailable(),
		Unready:   !body.GetAvailable() && !slices.Contains(body.GetConditions(), "Ready"),
		Digest:    [16]byte(hash.Sum(nil)),
		Details:   details,
		JSON:      encoded,
	}, nil
}
