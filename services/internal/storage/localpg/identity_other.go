//go:build !linux

package localpg

// fallbackIdentities is empty, as only Linux has a way past a folder that cannot be entered.
func fallbackIdentities(identity) []identity { return nil }
