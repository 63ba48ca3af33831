package webhooks

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
)

const maxURLBytes = 2048

var (
	// metadataAddrs are the clouds' metadata services that are not link-local.
	metadataAddrs = []netip.Addr{
		netip.MustParseAddr("fd00:ec2::254"),
		netip.MustParseAddr("fd20:ce::254"),
		netip.MustParseAddr("100.100.100.200"),
	}
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

// checkAddr refuses the addresses at which a cloud hands out its credentials, and those that are no
// one host. Private and loopback addresses are allowed: that is where most receivers are.
func checkAddr(addr netip.Addr) error {
	addr = addr.WithZone("").Unmap()
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	if addr.IsLinkLocalUnicast() || addr.IsMulticast() || addr.IsUnspecified() || slices.Contains(metadataAddrs, addr) {
		return fmt.Errorf("%s is a link-local, metadata, multicast or unspecified address, to which no webhook is sent", addr)
	}
	return nil
}

// checkDial is given the address that a name resolved to, so no DNS answer gets around it.
func checkDial(address string) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return checkAddr(to.Addr())
}

func isHTTP(u *url.URL) bool { return u.Scheme == "http" || u.Scheme == "https" }

// originOf checks a webhook's URL, and returns the part that may be shown. No error quotes the rest.
func originOf(text string) (string, error) {
	u, err := url.Parse(text)
	if err != nil || len(text) > maxURLBytes || u.Hostname() == "" || !isHTTP(u) {
		return "", fmt.Errorf("the URL must be like https://HOST/PATH, and at most %d bytes", maxURLBytes)
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return "", errors.New("the URL's port must be from 1 to 65535")
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil {
		if err := checkAddr(addr); err != nil {
			return "", err
		}
	}
	return u.Scheme + "://" + u.Host, nil
}
