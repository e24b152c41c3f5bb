package netlab

import (
	"testing"
	"time"
)

func TestALinkHasARateADelayOrBoth(t *testing.T) {
	both := Link{Rate: 1e8, Delay: 20 * time.Millisecond}
	for text, want := range map[string]Link{
		"100mbit": {Rate: 1e8}, "20ms": {Delay: both.Delay}, "100Mbit,20ms": both, "0.02s,0.1gbit": both,
		"": {}, "20": {}, "-5ms": {}, "1h": {}, "1kbit": {}, "nanmbit": {}, "1gbit,": {}, "1gbit,2gbit": {}, "5ms,6ms": {},
	} {
		if got, err := ParseLink(text); got != want || (err != nil) != (want == Link{}) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}
