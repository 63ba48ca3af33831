package rule

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const fullReport = `
	hostname: "gpu-1" available: true conditions: ["Ready", "Xid<79>"] provider_id: "aws:///us-east-1a/i-0&1" scaling_down: true
	label_fields {key: "zone" value: "a<b>&c"}
	label_fields {key: "nvidia.com/gpu.product" value: "H100"}
	label_fields {key: "note" value: "é \"quoted\" <\\>\n"}
	label_fields {key: "z" value: ""}
	taints {key: "dedicated" value: "ml" effect: "NoSchedule"}
	allocatable_fields {key: "nvidia.com/gpu" value: "7"}
	allocatable_fields {key: "memory" value: "12GB"}
	allocatable_fields {key: "pods" value: "110"}
	capacity_fields {key: "nvidia.com/gpu" value: "8"}
	condition_details {type: "Ready" status: "True" reason: "KubeletReady" message: "kubelet is posting ready status"}
`

// If these bytes or digests changed, an upgrade would publish every node as changed. Do not update them.
func TestTheStoredFormOfAReportNeverChanges(t *testing.T) {
	const (
		wantJSON = `{"conditions":["Ready","Xid\u003c79\u003e"],` +
			`"taints":[{"key":"dedicated","value":"ml","effect":"NoSchedule"}],` +
			`"condition_details":[{"type":"Ready","status":"True","reason":"KubeletReady","message":"kubelet is posting ready status"}],` +
			`"provider_id":"aws:///us-east-1a/i-0\u00261","scaling_down":true,"invalid_quantities":["memory"],` +
			`"labels":{"z":"","note":"é \"quoted\" \u003c\\\u003e\n","zone":"a<b>&c","nvidia.com/gpu.product":"H100"},` +
			`"capacity":{"nvidia.com/gpu":"8"},"allocatable":{"pods":"110","memory":"12GB","nvidia.com/gpu":"7"}}`
		wantDigest      = "f5d9aaf0e5aea71391565a79e4272723"
		wantFactsDigest = -8753412052769325507
	)
	d := describe(t, fullReport)
	if string(d.JSON) != wantJSON {
		t.Errorf("the JSON is\n%s, want\n%s", d.JSON, wantJSON)
	}
	if got := hex.EncodeToString(d.Digest[:]); got != wantDigest {
		t.Errorf("the digest is %s, want %s", got, wantDigest)
	}
	if d.FactsDigest != wantFactsDigest {
		t.Errorf("the digest of the facts is %d, want %d", d.FactsDigest, int64(wantFactsDigest))
	}

	want := strings.Replace(wantJSON, `"invalid_quantities"`, `"boot_id":"b-1","invalid_quantities"`, 1)
	if got := describe(t, fullReport+`boot_id: "b-1"`).JSON; string(got) != want {
		t.Errorf("with a boot id, the JSON is\n%s, want\n%s", got, want)
	}
}

func FuzzEncodeAndDecodeAgreeWithTheLibrary(f *testing.F) {
	f.Add("", "", "", "")
	f.Add("zone=a,z=", "cpu=8", "cpu=7910m,pods=110", "aws:///i-1")
	f.Add("", "", "only=the last map", "")
	f.Add("=,{={,}=}", "", "", "}")
	f.Add(`"=\,a=<b>&`, "é=\u2028", "\x00=\n,\x7f=\t", `{"`)
	f.Add("k=\xff,\xc3=v", "", "", "\xff")
	f.Fuzz(func(t *testing.T, labels, capacity, allocatable, providerID string) {
		d := Details{Labels: mapOf(labels), Capacity: mapOf(capacity), Allocatable: mapOf(allocatable), ProviderID: providerID}
		fast, err := d.Encode()
		if err != nil {
			t.Fatal(err)
		}
		plain, err := json.Marshal(d)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(decode(t, plain), decode(t, fast)); diff != "" {
			t.Errorf("(-json.Marshal +Encode):\n%s", diff)
		}
		var ours, standard Details
		if err := errors.Join(ours.Decode(string(plain)), json.Unmarshal(plain, &standard)); err != nil || !cmp.Equal(ours, standard) {
			t.Errorf("Decode gave %+v, %v; want %+v", ours, err, standard)
		}
	})
}

// mapOf reads KEY=VALUE,KEY=VALUE. Keys are made valid UTF-8, as two invalid ones could decode to the same key.
func mapOf(text string) map[string]string {
	m := map[string]string{}
	for pair := range strings.SplitSeq(text, ",") {
		if key, value, found := strings.Cut(pair, "="); found {
			m[strings.ToValidUTF8(key, "?")] = value
		}
	}
	return m
}

func decode(t *testing.T, encoded []byte) (value any) {
	t.Helper()
	if err := json.Unmarshal(encoded, &value); err != nil {
		t.Fatalf("%s: %v", encoded, err)
	}
	return value
}
