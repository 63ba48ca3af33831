package resources

import (
	"maps"
	"slices"
)

// largest keeps sums over a fleet within 64 bits. It is a pebibyte.
const largest = 1 << 50

// Amounts holds CPUs and GPUs in thousandths, and other resources in whole units.
type Amounts map[string]int64

func scaleOf(resource string) int64 {
	if resource == CPU || IsGPU(resource) {
		return 1000
	}
	return 1
}

// Amount reads a quantity of a resource, rounding up.
func Amount(resource, text string) (int64, bool) {
	q, ok := Parse(text)
	if !ok || q.CmpInt64(largest/scaleOf(resource)) > 0 {
		return 0, false
	}
	if scaleOf(resource) > 1 {
		return q.MilliValue(), true
	}
	return q.Value(), true
}

// AmountsOf leaves out the quantities that cannot be read.
func AmountsOf(quantities map[string]string) Amounts {
	amounts := make(Amounts, len(quantities))
	for resource, text := range quantities {
		if amount, ok := Amount(resource, text); ok {
			amounts[resource] = amount
		}
	}
	return amounts
}

// Add adds other so many times, which may be negative.
func (a Amounts) Add(other Amounts, times int) {
	for resource, amount := range other {
		a[resource] += amount * int64(times)
		if a[resource] == 0 {
			delete(a, resource)
		}
	}
}

// InUnits gives cores, bytes or devices.
func (a Amounts) InUnits() map[string]float64 {
	units := make(map[string]float64, len(a))
	for resource, amount := range a {
		units[resource] = float64(amount) / float64(scaleOf(resource))
	}
	return units
}

// Names lists the resources in order.
func (a Amounts) Names() []string { return slices.Sorted(maps.Keys(a)) }
