package place

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sparsewire/sparsewire/sparkjob/placement"
)

const yarnTimeout = 30 * time.Second

func isURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

// readHosts reads a file, or asks the ResourceManager at a URL.
func readHosts(ctx context.Context, source string) (inventory, error) {
	if !isURL(source) {
		return load(source, parseHosts)
	}
	address, err := url.Parse(source)
	if err != nil {
		return inventory{}, errors.New("the ResourceManager's address is not a URL")
	}
	i, err := askYARN(ctx, address.JoinPath("ws/v1/cluster/nodes").String())
	if err != nil {
		return i, fmt.Errorf("cannot list the nodes of the ResourceManager at %s: %w", address.Redacted(), err)
	}
	return i, nil
}

func askYARN(ctx context.Context, address string) (inventory, error) {
	ctx, cancel := context.WithTimeout(ctx, yarnTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return inventory{}, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return inventory{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return inventory{}, fmt.Errorf("it answered %q; if it wants a login, list the hosts in a file", response.Status)
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, maxFileSize))
	if err != nil {
		return inventory{}, err
	}
	return parseNodes(data)
}

// parseNodes makes each core a slot. A node's type is its label, or else its size.
func parseNodes(data []byte) (inventory, error) {
	var answer struct {
		Nodes struct {
			Node []struct {
				NodeHostName, State                                                  string
				NodeLabels                                                           []string
				UsedVirtualCores, AvailableVirtualCores, UsedMemoryMB, AvailMemoryMB int32
			}
		}
	}
	if err := json.Unmarshal(data, &answer); err != nil {
		return inventory{}, err
	}
	i := inventory{used: map[string]usage{}, gone: map[string]bool{}}
	for _, node := range answer.Nodes.Node {
		if !hostName.MatchString(node.NodeHostName) {
			return i, fmt.Errorf("%q is not a host's name", node.NodeHostName)
		}
		used := usage{int(node.UsedVirtualCores), int(node.UsedMemoryMB)}
		cores, memory := max(0, used.slots+int(node.AvailableVirtualCores)), max(1, used.memory+int(node.AvailMemoryMB))
		host := placement.Host{Name: node.NodeHostName, Type: fmt.Sprintf("%d cores, %d MiB", cores, memory), Devices: 1, Memory: memory}
		if len(node.NodeLabels) > 0 {
			host.Type = node.NodeLabels[0]
		}
		if node.State == "RUNNING" { // any other has no room
			host.Slots = cores
		}
		gone, seen := i.gone[host.Name]
		i.gone[host.Name] = node.State != "RUNNING" && (gone || !seen)
		if h := slices.IndexFunc(i.hosts, func(h placement.Host) bool { return h.Name == host.Name }); h < 0 {
			i.hosts, i.used[host.Name] = append(i.hosts, host), used
		} else if host.Slots > i.hosts[h].Slots { // it has restarted on another port
			i.hosts[h], i.used[host.Name] = host, used
		}
	}
	if len(i.hosts) == 0 {
		return i, errors.New("it has none")
	}
	return i, nil
}
