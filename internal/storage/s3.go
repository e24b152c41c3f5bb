package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/colinmarc/hdfs/v2/hadoopconf"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// partSize is all that an upload holds in memory. S3 takes 10,000 parts, so 335 GB.
const partSize = 32 << 20

type s3Folder struct {
	client         *minio.Client
	bucket, prefix string
}

// openS3 reads the settings of Hadoop's S3A, and otherwise AWS's own variables and files.
func openS3(bucket, dir string, conf hadoopconf.HadoopConf) (*s3Folder, error) {
	setting := func(name string) string {
		return cmp.Or(conf["fs.s3a.bucket."+bucket+"."+name], conf["fs.s3a."+name])
	}
	options := &minio.Options{
		Creds:      credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}, &credentials.IAM{}}),
		Region:     cmp.Or(setting("endpoint.region"), os.Getenv("AWS_REGION")),
		Secure:     setting("connection.ssl.enabled") != "false",
		MaxRetries: 4,
	}
	if key := setting("access.key"); key != "" {
		options.Creds = credentials.NewStaticV4(key, setting("secret.key"), setting("session.token"))
	}
	if setting("path.style.access") == "true" {
		options.BucketLookup = minio.BucketLookupPath
	}
	endpoint := cmp.Or(setting("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "s3.amazonaws.com")
	if scheme, host, ok := strings.Cut(endpoint, "://"); ok {
		endpoint, options.Secure = strings.TrimRight(host, "/"), scheme != "http"
	}
	client, err := minio.New(endpoint, options)
	if err != nil {
		return nil, fmt.Errorf("S3's endpoint %q: %w", endpoint, err)
	}
	return &s3Folder{client, bucket, strings.TrimLeft(dir+"/", "/")}, nil
}

func (f *s3Folder) String() string { return strings.TrimRight("s3://"+f.bucket+"/"+f.prefix, "/") }

func (f *s3Folder) Create() error { return nil }

func (f *s3Folder) Claim() (io.Closer, error) { return probe(f) }

func (f *s3Folder) List() (names []string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	for object := range f.client.ListObjectsIter(ctx, f.bucket, minio.ListObjectsOptions{Prefix: f.prefix}) {
		if object.Err != nil {
			return nil, fmt.Errorf("cannot list %s: %w", f, object.Err)
		}
		names = append(names, strings.TrimPrefix(object.Key, f.prefix))
	}
	return names, ctx.Err()
}

func (f *s3Folder) Open(name string) (io.ReadCloser, int64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), transferTimeout)
	body, info, _, err := minio.Core{Client: f.client}.GetObject(ctx, f.bucket, f.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		cancel()
		return nil, 0, err
	}
	return struct {
		io.Reader
		closer
	}{body, func() error { defer cancel(); return body.Close() }}, info.Size, nil
}

// Write relies on S3: an object appears only when its upload is complete.
func (f *s3Folder) Write(name string, write func(io.Writer) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), transferTimeout)
	defer cancel()
	r, w := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		_ = w.CloseWithError(write(w))
	}()
	_, err := f.client.PutObject(ctx, f.bucket, f.prefix+name, r, -1, minio.PutObjectOptions{PartSize: partSize})
	err = errors.Join(err, r.Close())
	<-written
	return err
}

func (f *s3Folder) Remove(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return f.client.RemoveObject(ctx, f.bucket, f.prefix+name, minio.RemoveObjectOptions{})
}
