package place

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

const maxTraceRows = 20_000

var traceColumns = []string{"job_type", "steps", "arrival_s", "workers"}

// parseTrace reads a CSV file of job arrivals, in any order.
func parseTrace(data []byte) (arrivals []placement.Arrival, err error) {
	reader := csv.NewReader(bytes.NewReader(data))
	header, err := reader.Read()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	var columns []int
	for _, name := range traceColumns {
		columns = append(columns, slices.IndexFunc(header, func(s string) bool { return strings.EqualFold(strings.TrimSpace(s), name) }))
	}
	if missing := slices.Index(columns, -1); missing >= 0 {
		return nil, fmt.Errorf("line 1: there is no column %q; a trace has %s, with commas between", traceColumns[missing], strings.Join(traceColumns, ", "))
	}
	for {
		row, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		line, _ := reader.FieldPos(0)
		var numbers [4]float64
		for i, limits := range [][2]float64{1: {1, 1e15}, 2: {0, 1e12}, 3: {1, 9999}} {
			x, err := strconv.ParseFloat(strings.TrimSpace(row[columns[i]]), 64)
			if numbers[i] = x; i > 0 && (err != nil || !(x >= limits[0] && x <= limits[1]) || i == 3 && x != math.Trunc(x)) {
				return nil, fmt.Errorf("line %d: %s must be from %g to %g, got %.50q", line, traceColumns[i], limits[0], limits[1], row[columns[i]])
			}
		}
		if len(arrivals) == maxTraceRows {
			return nil, fmt.Errorf("line %d: a trace may have %d rows", line, maxTraceRows)
		}
		job := placement.Job{
			Name: fmt.Sprint("line ", line), Signature: signatureOf(strings.TrimSpace(row[columns[0]])),
			AllReduce: true, Workers: int(numbers[3]), Slots: 1, Work: numbers[1],
		}
		arrivals = append(arrivals, placement.Arrival{Job: job, Seconds: numbers[2]})
	}
	slices.SortStableFunc(arrivals, func(a, b placement.Arrival) int { return cmp.Compare(a.Seconds, b.Seconds) })
	return arrivals, nil
}
