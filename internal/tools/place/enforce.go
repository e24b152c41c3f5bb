package place

import (
	"bytes"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sparsewire/sparsewire/arrowio"
	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

// The Spark settings that keep executors to some hosts.
const (
	ExcludeNodes    = "spark.yarn.exclude.nodes"
	PodTemplateFile = "spark.kubernetes.executor.podTemplateFile"
)

// Constraints keep a job's executors to its hosts.
type Constraints struct {
	// Excluded is the value of ExcludeNodes.
	Excluded string `json:"spark.yarn.exclude.nodes"`
	// PodTemplate is the content of a PodTemplateFile.
	PodTemplate string `json:"pod_template"`
}

// constrain does not exclude hosts that are gone. Spark compares the length of that list with the number
// of live nodes, and fails the application once it is as long.
func constrain(all []placement.Host, gone map[string]bool, chosen []string) (Constraints, error) {
	chosen = slices.Compact(slices.Sorted(slices.Values(chosen)))
	var others []string
	for _, host := range all {
		if !slices.Contains(chosen, host.Name) && !gone[host.Name] {
			others = append(others, host.Name)
		}
	}
	type object = map[string]any
	term := object{"matchExpressions": []object{{"key": "kubernetes.io/hostname", "operator": "In", "values": chosen}}}
	// A pod's own host name is not its node's, which is the one that run records need.
	node := object{"name": arrowio.HostVariable, "valueFrom": object{"fieldRef": object{"fieldPath": "spec.nodeName"}}}
	var template bytes.Buffer
	encoder := yaml.NewEncoder(&template)
	encoder.SetIndent(2)
	err := encoder.Encode(object{"apiVersion": "v1", "kind": "Pod", "spec": object{
		"affinity":   object{"nodeAffinity": object{"requiredDuringSchedulingIgnoredDuringExecution": object{"nodeSelectorTerms": []object{term}}}},
		"containers": []object{{"name": "spark-kubernetes-executor", "env": []object{node}}},
	}})
	return Constraints{strings.Join(others, ","), template.String()}, err
}
