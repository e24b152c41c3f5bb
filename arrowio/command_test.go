package arrowio

import (
	"log/slog"
	"net"
	"strings"
	"testing"
)

func TestACommandOfSeveralMessagesArrivesWholeUpToItsLimit(t *testing.T) {
	for _, n := range []int{0, commandPartLen - 2, commandPartLen - 1, 3*commandPartLen - 2, 3*commandPartLen - 1} {
		var wire tape
		text := strings.Repeat("x", n)
		if err := sendCommand(&wire, text); err != nil {
			t.Fatal(err)
		}
		got, err := (&guard{in: &wire}).command(3 * commandPartLen)
		if fits := n+2 <= 3*commandPartLen; fits && string(got) != `"`+text+`"` || !fits && !Is(err, TooLarge) {
			t.Errorf("%d bytes: got %d, %v", n+2, len(got), err)
		}
	}
}

// talkative answers every action at length.
type talkative struct{ Service }

func (talkative) Authenticate(string) error { return nil }

func (talkative) Act(Call, string, []byte) (any, error) {
	return strings.Repeat("x", maxDocumentSize), nil
}

func TestAnAnswerThatIsTooLargeNamesItsActionAndOurLimit(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := NewServer(talkative{}, nil, slog.Default())
	defer server.Stop()
	go func() { _ = server.Serve(l) }()
	client, err := Dial(l.Addr().String(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	err = client.Act(t.Context(), "progress", nil, nil)
	if !Is(err, TooLarge) || err.Error() != "progress: a message of 134217735 bytes is over Sparsewire's limit of 128 MiB" {
		t.Errorf("got %v", err)
	}
}
