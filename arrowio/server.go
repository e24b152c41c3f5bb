package arrowio

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"
)

// ProtocolVersion is the version of the wire protocol. A server refuses a client that names another.
const ProtocolVersion = 2

const (
	protocolHeader = "sparsewire-protocol"
	tokenHeader    = "authorization"
	tokenPrefix    = "Bearer "

	// A silent peer is pinged after pingAfter, and dropped after pingTimeout more.
	pingAfter   = 30 * time.Second
	pingTimeout = 30 * time.Second
	// windowSize is fixed, because gRPC sizes a window by pinging after each message.
	// A server's is smaller: it is what each waiting worker can make the server hold.
	windowSize, serverWindowSize = 8 << 20, 256 << 10
	maxStreams                   = 64 // on one connection
	maxTokenLen                  = 8 << 10
)

// Service is what a [Server] serves. Its errors should come from [Errorf].
type Service interface {
	// Authenticate sees every call's token before any of its messages is read.
	Authenticate(token string) error
	// List returns the jobs that the caller may see.
	List(call Call) ([]Listing, error)
	// Put takes in a shard's values. Its command may be large, so that is read only when it is asked for.
	Put(call Call, command func() ([]byte, error), values *ValueReader) error
	// Get sends a shard's values.
	Get(call Call, ticket []byte, values *ValueWriter) error
	// Act performs an action. Its result is sent as JSON.
	Act(call Call, action string, body []byte) (any, error)
	// Exchange serves one worker. Returning ends the stream.
	Exchange(call Call, command []byte, stream *Stream) error
}

// Listing is one job in a list.
type Listing struct {
	Name   string
	Ticket any // reads the job's values; sent as JSON
	Values int
	Status any // sent as JSON
}

// Call describes the caller.
type Call struct {
	context.Context //nolint:containedctx // A call is its context, with two facts read from it.
	Token           string
	peer            meteredAddr
}

// ChargeTo counts the call's connection on m, from its first byte.
func (c Call) ChargeTo(m *Meter) { c.peer.conn.chargeTo(m) }

func callOf(ctx context.Context) Call {
	from, _ := peer.FromContext(ctx)
	return Call{ctx, strings.TrimPrefix(header(ctx, tokenHeader), tokenPrefix), from.Addr.(meteredAddr)}
}

func header(ctx context.Context, name string) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",")
}

// Server is a Flight server. It also answers gRPC's health checks.
type Server struct {
	grpc *grpc.Server
}

// NewServer serves a service, in clear text if config is nil.
func NewServer(service Service, config *tls.Config, log *slog.Logger) *Server {
	options := []grpc.ServerOption{
		grpc.WaitForHandlers(true),
		grpc.MaxRecvMsgSize(maxMessageSize),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.MaxHeaderListSize(2 * maxTokenLen),
		grpc.ConnectionTimeout(pingTimeout),
		grpc.StaticStreamWindowSize(serverWindowSize),
		grpc.StaticConnWindowSize(serverWindowSize),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		// This sees a call's headers before gRPC sets anything aside for it.
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			if strings.HasPrefix(info.FullMethodName, "/"+healthpb.Health_ServiceDesc.ServiceName+"/") {
				return ctx, nil // probes have no token
			}
			return ctx, admit(metadata.NewIncomingContext(ctx, info.Header), service)
		}),
		// Every Flight call that is implemented is a stream.
		grpc.StreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
			defer Recover(log, &err)
			return handle(srv, stream)
		}),
	}
	if config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	s := &Server{grpc.NewServer(options...)}
	flight.RegisterFlightServiceServer(s.grpc, &handlers{service: service})
	s.grpc.RegisterService(healthService(), nil)
	return s
}

func admit(ctx context.Context, service Service) error {
	if text := header(ctx, protocolHeader); text != "" && text != strconv.Itoa(ProtocolVersion) {
		return Errorf(Mismatch, "the client speaks protocol version %.20q, and this server version %d: upgrade both to one release", text, ProtocolVersion)
	}
	call := callOf(ctx)
	if err := service.Authenticate(call.Token); err != nil {
		return err
	}
	call.peer.conn.known()
	return nil
}

// Recover is deferred to turn a panic into *err, so that a bug met in one call
// does not end every job on the server.
func Recover(log *slog.Logger, err *error) {
	if p := recover(); p != nil {
		log.Error("panic in a call", "panic", p, "stack", string(debug.Stack()))
		*err = Errorf(Kind(codes.Internal), "internal error in the server; see its log")
	}
}

// Serve accepts connections until Stop.
func (s *Server) Serve(l net.Listener) error { return s.grpc.Serve(&strangers{Listener: l}) }

// Stop closes the listener and all connections, and waits for the calls to return.
func (s *Server) Stop() { s.grpc.Stop() }
