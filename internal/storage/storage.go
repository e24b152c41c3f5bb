// Package storage opens a folder of checkpoints or run records by its location: a local path, or any
// of Hadoop's. Those go through the Spark driver's [JVM]. Without one, our own clients serve hdfs:// and s3://.
//
// A remote folder is locked only against this user's processes on this host. Jobs on two hosts must not share one at a time.
package storage

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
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
	// Socket, unless it is 0, is the inherited descriptor for which the agent makes a JVM.
	Socket int  `json:"socket"`
	JVM    *JVM `json:"-"`
}

// A path may hold a colon. With a slash after it, or the name of a file system before it, it is a location.
var hasScheme = regexp.MustCompile(`^(?i)([a-z][a-z0-9+.-]*:/|(file|hdfs|viewfs|s3a?|gs|abfss?):)`)

// Open returns the folder at a location. As in Hadoop, a path is taken as it is written, without escapes.
func Open(location string, hadoop Hadoop) (checkpoint.Folder, error) {
	if !hasScheme.MatchString(location) {
		return checkpoint.Dir{Path: location}, nil
	}
	scheme, path, _ := strings.Cut(location, ":")
	scheme, host := strings.ToLower(scheme), ""
	if rest, ok := strings.CutPrefix(path, "//"); ok {
		host, path, _ = strings.Cut(rest, "/")
		path = "/" + path
	}
	if user, _, ok := strings.Cut(host, "@"); ok && strings.Contains(user, ":") { // Azure has a container's name there
		return nil, fmt.Errorf("a %s:// location must not hold a user or a key: put them in Hadoop's configuration", scheme)
	}
	switch {
	case !strings.HasPrefix(path, "/"):
		return nil, fmt.Errorf("%q has a relative path: write %s:///FOLDER or %[2]s://HOST/FOLDER", location, scheme)
	case scheme == "file" && (host == "" || host == "localhost"):
		return checkpoint.Dir{Path: path}, nil
	case hadoop.JVM != nil && scheme != "file":
		folder := jvmFolder{hadoop.JVM, scheme + "://" + host + path}
		switch err := folder.do("open", ""); {
		case err == nil:
			return folder, nil
		case !errors.Is(err, errNoScheme):
			return nil, fmt.Errorf("cannot use %s: %w", location, err)
		case scheme != "s3" && scheme != "s3a": // PySpark from pip has no S3 client, and stock Hadoop does not know s3://
			return nil, fmt.Errorf("%s is not a local path, hdfs:// or s3://, and %w", location, err)
		}
	}
	return openOwn(scheme, host, path, hadoop)
}

// Tree is Open for a location that may hold several runs.
func Tree(location string, hadoop Hadoop) checkpoint.Tree {
	return func(name string) (checkpoint.Folder, error) {
		if name == "" {
			return Open(location, hadoop)
		}
		return Open(strings.TrimRight(location, "/")+"/"+name, hadoop)
	}
}

// openOwn uses our own clients, which know only a part of Hadoop's settings.
func openOwn(scheme, host, path string, hadoop Hadoop) (checkpoint.Folder, error) {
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
		return openHDFS(host, "/"+path, conf)
	case "s3", "s3a":
		return openS3(host, path, conf)
	default:
		return nil, fmt.Errorf("%s://%s/%s is not a local path, hdfs:// or s3://, and other file systems need a Spark driver's JVM", scheme, host, path)
	}
}

type closer func() error

func (c closer) Close() error { return c() }

// probe claims a remote folder. It finds one that cannot be written to now, and not at the first checkpoint.
func probe(folder checkpoint.Folder) (io.Closer, error) {
	const name = ".probe"
	lockName := fmt.Sprintf("sparsewire-%d-%.12x.lock", os.Getuid(), sha256.Sum256([]byte(strings.TrimRight(folder.String(), "/"))))
	lock, err := checkpoint.Lock(filepath.Join(os.TempDir(), lockName), folder)
	if err != nil {
		return nil, err
	}
	err = folder.Write(name, func(w io.Writer) error {
		_, err := io.WriteString(w, "sparsewire")
		return err
	})
	if err == nil {
		err = folder.Remove(name)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot write to %s: %w", folder, err), lock.Close())
	}
	return lock, nil
}
