package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/sparsewire/sparsewire/pruning"
)

// whiteningRepeats is large because each timing is short. The median then leaves
// out those that another process interrupted.
const whiteningRepeats = 99

type tileShape struct{ rows, cols int }

func (s tileShape) String() string { return fmt.Sprintf("%dx%d", s.rows, s.cols) }

var whitenedShapes = []tileShape{{64, 64}, {128, 128}, {128, 1024}}

// reportWhitening times the whitening of some tiles on one core, beside PyTorch.
func reportWhitening(ctx context.Context, python string, w io.Writer) error {
	fmt.Fprintf(w, "\nWhitening, medians of %d. PyTorch does only the three rounds of products.\n\n", whiteningRepeats)
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "tile\twhiten, 1 core\tper weight\tPyTorch, 1 thread\tper PyTorch")
	torch, pythonErr := timeTorchWhitening(ctx, python)
	for i, shape := range whitenedShapes {
		seconds := timeWhitening(shape)
		fmt.Fprintf(out, "%v\t%.0f µs\t%.1f ns\t", shape, 1e6*seconds, 1e9*seconds/float64(shape.rows*shape.cols))
		if pythonErr != nil {
			fmt.Fprintln(out, "\t")
			continue
		}
		fmt.Fprintf(out, "%.0f µs\t%.2fx\n", 1e6*torch[i], seconds/torch[i])
	}
	if pythonErr != nil {
		fmt.Fprintf(out, "\nThe last two columns need a Python with Sparsewire and PyTorch, but %s failed: %v\n", python, pythonErr)
	}
	return out.Flush()
}

func timeWhitening(shape tileShape) float64 {
	rng, source := rand.New(rand.NewPCG(0, 0)), make([]float32, shape.rows*shape.cols)
	for i := range source {
		source[i] = float32(rng.NormFloat64())
	}
	var whitener pruning.Whitener
	tile, seconds := make([]float32, len(source)), make([]float64, whiteningRepeats)
	for i := range seconds {
		copy(tile, source)
		start := time.Now()
		whitener.Whiten(tile, shape.rows, shape.cols)
		seconds[i] = time.Since(start).Seconds()
	}
	return median(seconds)
}

// timeTorchWhitening returns the seconds for each of whitenedShapes.
func timeTorchWhitening(ctx context.Context, python string) (seconds []float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	args := []string{"-m", "sparsewire.bench.kernels", "whitening", strconv.Itoa(whiteningRepeats)}
	for _, shape := range whitenedShapes {
		args = append(args, shape.String())
	}
	data, err := exec.CommandContext(ctx, python, args...).Output()
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &seconds); err != nil {
		return nil, err
	}
	if len(seconds) != len(whitenedShapes) {
		return nil, fmt.Errorf("it timed %d tiles of %d", len(seconds), len(whitenedShapes))
	}
	return seconds, nil
}
