package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sparsewire/sparsewire/sparkjob"
)

type jobMetric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(sparkjob.Status) (float64, bool)
}

// The label is not "job", which Prometheus keeps for the target that it scrapes.
func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("sparsewire_"+name, help, []string{"training_job"}, nil)
}

func counter(name, help string, value func(sparkjob.Status) int64) jobMetric {
	return jobMetric{describe(name, help), prometheus.CounterValue, func(s sparkjob.Status) (float64, bool) { return float64(value(s)), true }}
}

var (
	jobsMetric    = prometheus.NewDesc("sparsewire_jobs", "Jobs on this server.", nil, nil)
	claimedMetric = prometheus.NewDesc("sparsewire_claimed_bytes", "Memory that is set aside for jobs.", nil, nil)
	budgetMetric  = prometheus.NewDesc("sparsewire_budget_bytes", "Memory that jobs may claim.", nil, nil)

	jobMetrics = []jobMetric{
		counter("received_bytes_total", "Bytes from workers, at the socket.", func(s sparkjob.Status) int64 { return s.Up }),
		counter("sent_bytes_total", "Bytes to workers, at the socket.", func(s sparkjob.Status) int64 { return s.Down }),
		counter("exchanges_total", "Pushes applied.", func(s sparkjob.Status) int64 { return s.Exchanges }),
		counter("samples_total", "Samples trained on.", func(s sparkjob.Status) int64 { return s.Samples }),
		counter("restarts_total", "Restarts that the job has come through.", func(s sparkjob.Status) int64 { return int64(s.Restarts) }),
		{describe("live_workers", "Workers that are live."), prometheus.GaugeValue, func(s sparkjob.Status) (float64, bool) {
			return float64(s.Live), true
		}},
		{describe("staleness", "Exchanges between the fastest and the slowest live worker."), prometheus.GaugeValue, func(s sparkjob.Status) (float64, bool) {
			return float64(s.Staleness()), true
		}},
		{describe("loss", "The mean of the workers' latest losses."), prometheus.GaugeValue, func(s sparkjob.Status) (float64, bool) {
			if s.Loss == nil {
				return 0, false
			}
			return *s.Loss, true
		}},
	}
)

// collector reads the jobs' status at each scrape, so exchanges pay nothing for it.
type collector struct{ *service }

// Describe sends nothing, which tells Prometheus that the metrics vary with the jobs.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	jobs := c.all()
	c.mu.Lock()
	claimed := c.claimed()
	c.mu.Unlock()
	out <- prometheus.MustNewConstMetric(jobsMetric, prometheus.GaugeValue, float64(len(jobs)))
	out <- prometheus.MustNewConstMetric(claimedMetric, prometheus.GaugeValue, float64(claimed))
	out <- prometheus.MustNewConstMetric(budgetMetric, prometheus.GaugeValue, float64(c.Memory))
	for _, j := range jobs {
		status := j.status(false)
		for _, m := range jobMetrics {
			if value, ok := m.value(status); ok {
				out <- prometheus.MustNewConstMetric(m.desc, m.kind, value, j.Job)
			}
		}
	}
}
