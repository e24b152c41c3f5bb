// Package storage opens a folder of checkpoints or run records by its location: a local path,
// hdfs:// or s3://. It takes addresses and credentials from Hadoop's configuration.
//
// Only a local folder can be locked. Two jobs must not checkpoint to the same remote one.
package storage

import (
	"fmt"
	"io"
	"maps"
	"strings"
	"time"

	"github.com/colinmarc/hdfs/v2/hadoopconf"

	"github.com/sparsewire/sparsewire/internal/checkpoint"
)

const (
	callTimeout     = time.Minute
	transferTimeout = time.Hour
)

// Hadoop is what a Spark session knows. The files in HADOOP_CONF_DIR give the rest.
type Hadoop struct {
	Conf map[string]string `json:"conf"`
	User string            `json:"user"`
}

// Open returns the folder at a location. As in Hadoop, a path is taken as it is written, without escapes.
func Open(location string, hadoop Hadoop) (checkpoint.Folder, error) {
	scheme, rest, remote := strings.Cut(location, "://")
	if !remote {
		return checkpoint.Dir{Path: location}, nil
	}
	host, path, _ := strings.Cut(rest, "/")
	if strings.Contains(host, "@") {
		return nil, fmt.Errorf("a %s:// location must not hold a user or a key: put them in Hadoop's configuration", scheme)
	}
	if scheme == "file" && host == "" {
		return checkpoint.Dir{Path: "/" + path}, nil
	}
	files, err := hadoopconf.LoadFromEnvironment()
	if err != nil {
		return nil, fmt.Errorf("cannot read Hadoop's configuration: %w", err)
	}
	conf := hadoopconf.HadoopConf{}
	maps.Copy(conf, files)
	maps.Copy(conf, hadoop.Conf)
	path = strings.Trim(path, "/")
	switch scheme {
	case "hdfs":
		return openHDFS(host, "/"+path, conf, hadoop.User)
	case "s3", "s3a":
		return openS3(host, path, conf)
	default:
		return nil, fmt.Errorf("%q is not a local path, hdfs:// or s3://", location)
	}
}

type closer func() error

func (c closer) Close() error { return c() }

// probe finds a folder that cannot be written to now, and not at the first checkpoint.
func probe(folder checkpoint.Folder) (io.Closer, error) {
	const name = ".probe"
	err := folder.Write(name, func(w io.Writer) error {
		_, err := io.WriteString(w, "sparsewire")
		return err
	})
	if err == nil {
		err = folder.Remove(name)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write to %s: %w", folder, err)
	}
	return closer(func() error { return nil }), nil
}
