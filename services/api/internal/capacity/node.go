// Package capacity works out what nodes have free: in sums, for a shape of task, and as a map. The
// arithmetic on one quantity is in model/resources. This package applies it to many nodes at once.
package capacity

import (
	"encoding/json"
	"slices"

	musterv1 "example.com/muster/proto/muster/v1"
	"example.com/muster/services/internal/model/fleet"
	"example.com/muster/services/internal/model/resources"
)

// A Node holds the part of a node's description that capacity depends on.
type Node struct {
	fleet.NodeKey
	Resources
	State    fleet.NodeState
	GPUModel string
	Pools    []*musterv1.PoolPlatform
	// Tainted says that a taint keeps away the task that is being fitted.
	Tainted bool
	// Shares are the parts of GPUs that jobs hold. They are included in the usage. Only Fit needs them.
	Shares []Share
}

// Resources are what a node offers, and what its pods request.
type Resources struct {
	allocatable, usage, nonWorkflow amounts
	usageKnown                      bool
	withheldGPUs                    resources.MilliGPUs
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
	resource string
	value    int64
	invalid  bool
}

func amountsOf(quantities map[string]string) amounts {
	parsed := make(amounts, 0, len(quantities))
	for resource, text := range quantities {
		value, ok := resources.LargeAmount(resource, text)
		parsed = append(parsed, amount{resource: resource, value: value, invalid: !ok})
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

// Quantities are a node's JSON objects of resource names and quantities. Usage is nil if it is unknown.
type Quantities struct{ Capacity, Allocatable, Usage, NonWorkflow []byte }

// A Parser reads the quantities of many nodes. Most nodes are alike, so it reads each distinct
// object once.
type Parser struct {
	offers map[offerKey]offer
	usages map[string]amounts
}

type offerKey struct{ capacity, allocatable string }

type offer struct {
	allocatable  amounts
	withheldGPUs resources.MilliGPUs
}

// NewParser returns a parser for one read of the fleet.
func NewParser() *Parser { return &Parser{offers: map[offerKey]offer{}, usages: map[string]amounts{}} }

// Parse reads one node's quantities.
func (p *Parser) Parse(q Quantities) (Resources, error) {
	offered, err := p.parseOffer(q)
	if err != nil {
		return Resources{}, err
	}
	usage, err := p.parseUsage(q.Usage)
	if err != nil {
		return Resources{}, err
	}
	nonWorkflow, err := p.parseUsage(q.NonWorkflow)
	return Resources{
		allocatable:  offered.allocatable,
		withheldGPUs: offered.withheldGPUs,
		usage:        usage,
		nonWorkflow:  nonWorkflow,
		usageKnown:   q.Usage != nil,
	}, err
}

func (p *Parser) parseOffer(q Quantities) (offer, error) {
	if known, ok := p.offers[offerKey{string(q.Capacity), string(q.Allocatable)}]; ok {
		return known, nil
	}
	installed, err := decode(q.Capacity)
	if err != nil {
		return offer{}, err
	}
	allocatable, err := decode(q.Allocatable)
	if err != nil {
		return offer{}, err
	}
	parsed := offer{allocatable: amountsOf(allocatable), withheldGPUs: resources.WithheldGPUs(installed, allocatable)}
	p.offers[offerKey{string(q.Capacity), string(q.Allocatable)}] = parsed
	return parsed, nil
}

func (p *Parser) parseUsage(object []byte) (amounts, error) {
	if known, ok := p.usages[string(object)]; ok {
		return known, nil
	}
	quantities, err := decode(object)
	if err != nil {
		return nil, err
	}
	parsed := amountsOf(quantities)
	p.usages[string(object)] = parsed
	return parsed, nil
}

func decode(object []byte) (quantities map[string]string, err error) {
	if object != nil {
		err = json.Unmarshal(object, &quantities)
	}
	return quantities, err
}
