package placement

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
)

const (
	// mostCached is how many kinds of task have their costs remembered by each class.
	mostCached = 256
	// mostClasses bounds the empty classes that are kept, in the hope that a node comes back to them.
	mostClasses = 20_000
)

// A Kind is what is alike in many tasks: their size, and the nodes that they may use.
type Kind[N any] struct {
	Size
	// Where is shared by all kinds that may use the same nodes.
	Where *Where[N]

	seen float64
	// slot is its place in each class's costs, counting from 1, as of the index's round.
	slot, round int
}

// A Where is a set of nodes.
type Where[N any] struct {
	// Admits looks only at what a node is, and not at what it has free.
	Admits func(N) bool
	bit    uint64
}

// A Host is a node's place in an index.
type Host[N any] struct {
	Node N
	// Name breaks ties.
	Name   string
	Room   Room
	admits uint64
	class  *class[N]
}

// A class is the hosts that are alike to placement, so that one sum serves for them all.
type class[N any] struct {
	room   Room
	admits uint64
	// hosts is in falling order of name, so that the one to be taken next is at the end.
	hosts []*Host[N]
	place int
	costs []option
}

// An option is the best way to put a kind of task on a class: on devices that have free left.
type option struct {
	cost  float32
	free  int16
	known bool
}

// An Index holds the hosts that may be given tasks.
type Index[N any] struct {
	policy   Policy
	mix      mix[N]
	classes  map[string]*class[N]
	occupied []*class[N]
	slots    int
	round    int
	key      []byte
}

// NewIndex returns an empty index.
func NewIndex[N any](policy Policy) *Index[N] {
	return &Index[N]{policy: policy, classes: map[string]*class[N]{}, round: 1}
}

// Put adds a host, or takes note that its node is not what it was.
func (x *Index[N]) Put(h *Host[N], room Room) {
	h.admits = x.mix.admitting(h.Node)
	x.Remove(h)
	x.enter(h, room)
}

// Resize takes note of a host's room. One that is not in the index stays out.
func (x *Index[N]) Resize(h *Host[N], room Room) {
	if h.class == nil {
		h.Room = room
		return
	}
	x.Remove(h)
	x.enter(h, room)
}

func (c *class[N]) find(h *Host[N]) int {
	i, _ := slices.BinarySearchFunc(c.hosts, h, func(a, b *Host[N]) int { return cmp.Compare(b.Name, a.Name) })
	return i
}

func (x *Index[N]) enter(h *Host[N], room Room) {
	var few [16]int32
	gpus := append(few[:0], room.GPUs...)
	slices.Sort(gpus)
	for len(gpus) > 0 && gpus[0] <= 0 {
		gpus = gpus[1:]
	}
	x.key = binary.AppendVarint(binary.AppendVarint(binary.AppendUvarint(x.key[:0], h.admits), room.CPU), room.Memory)
	for _, free := range gpus {
		x.key = binary.AppendVarint(x.key, int64(free))
	}
	c := x.classes[string(x.key)]
	if c == nil {
		if len(x.classes)-len(x.occupied) > mostClasses {
			x.forgetEmpty()
		}
		c = &class[N]{room: Room{room.CPU, room.Memory, slices.Clone(gpus)}, admits: h.admits}
		x.classes[string(x.key)] = c
	}
	if len(c.hosts) == 0 {
		c.place, x.occupied = len(x.occupied), append(x.occupied, c)
	}
	h.Room, h.class, c.hosts = room, c, slices.Insert(c.hosts, c.find(h), h)
}

func (x *Index[N]) forgetEmpty() {
	for key, c := range x.classes {
		if len(c.hosts) == 0 {
			delete(x.classes, key)
		}
	}
}

// Remove takes a host out, if it is in.
func (x *Index[N]) Remove(h *Host[N]) {
	c := h.class
	if c == nil {
		return
	}
	i := c.find(h)
	if h.class, c.hosts = nil, slices.Delete(c.hosts, i, i+1); len(c.hosts) == 0 {
		last := x.occupied[len(x.occupied)-1]
		last.place, x.occupied[c.place] = c.place, last
		x.occupied = x.occupied[:len(x.occupied)-1]
	}
}

// Learn notes that tasks of a kind have been submitted.
func (x *Index[N]) Learn(k *Kind[N], count int) {
	if !x.mix.learn(k, count) {
		return
	}
	var hosts []*Host[N]
	for _, c := range x.occupied {
		for _, h := range c.hosts {
			hosts, h.class = append(hosts, h), nil
		}
	}
	slices.SortFunc(hosts, func(a, b *Host[N]) int { return cmp.Compare(b.Name, a.Name) })
	x.classes, x.occupied, x.slots, x.round = map[string]*class[N]{}, nil, 0, x.round+1
	for _, h := range hosts {
		x.Put(h, h.Room)
	}
}

// Choose returns the best host among those that accepts allows, with the devices to use, or nil.
func (x *Index[N]) Choose(k *Kind[N], accepts func(N) bool) (best *Host[N], devices []int32) {
	if k.round != x.round && x.slots < mostCached {
		x.slots++
		k.slot, k.round = x.slots, x.round
	}
	lowest := option{cost: math.MaxFloat32}
	for _, c := range x.occupied {
		if k.CPU > max(0, c.room.CPU) || int(k.GPUs) > len(c.room.GPUs) || k.Where.bit&^c.admits != 0 {
			continue
		}
		o := x.optionOf(c, k)
		if o.cost > lowest.cost {
			continue
		}
		for _, h := range slices.Backward(c.hosts) {
			if o.cost == lowest.cost && best != nil && h.Name > best.Name {
				break
			}
			if (k.Where.bit != 0 || k.Where.Admits(h.Node)) && accepts(h.Node) {
				best, lowest = h, o
				break
			}
		}
	}
	if best == nil {
		return nil, nil
	}
	return best, best.Room.Devices(k.Size, int32(lowest.free))
}

func (x *Index[N]) optionOf(c *class[N], k *Kind[N]) option {
	cached := k.round == x.round
	if cached && k.slot <= len(c.costs) && c.costs[k.slot-1].known {
		return c.costs[k.slot-1]
	}
	o := option{cost: float32(math.Inf(1)), known: true}
	if c.room.Fits(k.Size) {
		cost, free := x.policy(c.room, k.Size, Demand{&x.mix.outlook, c.admits})
		o.cost, o.free = float32(cost), int16(free)
	}
	if cached {
		c.costs = append(c.costs, make([]option, max(0, k.slot-len(c.costs)))...)
		c.costs[k.slot-1] = o
	}
	return o
}
