package arrowio

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"time"
)

// pinnedName is the only name in a certificate from NewCertificate. A client that
// trusts that one certificate has no use for the host's name.
const pinnedName = "sparsewire"

// NewCertificate returns a new self-signed certificate and its key, both in PEM.
func NewCertificate() (certificate, key string, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", "", err
	}
	template := &x509.Certificate{
		DNSNames:  []string{pinnedName},
		NotBefore: time.Now().AddDate(-1, 0, 0), // clocks in a cluster differ
		NotAfter:  time.Now().AddDate(10, 0, 0),
	}
	template.Subject.CommonName = pinnedName
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return "", "", err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return "", "", err
	}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return encode("CERTIFICATE", der), encode("PRIVATE KEY", keyDER), nil
}

// ServerTLS serves with a certificate and its key, both in PEM.
func ServerTLS(certificate, key string) (*tls.Config, error) {
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	if err != nil {
		return nil, err
	}
	config := baseTLS()
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// RequireClients makes a server admit only clients with a certificate from authority, in PEM.
func RequireClients(config *tls.Config, authority string) (err error) {
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.ClientCAs, err = poolOf(authority)
	return err
}

// ClientTLS trusts servers whose certificate is from authority, in PEM, and names their host.
func ClientTLS(authority string) (_ *tls.Config, err error) {
	config := baseTLS()
	config.RootCAs, err = poolOf(authority)
	return config, err
}

// PinnedTLS trusts one certificate from [NewCertificate], whatever the host.
func PinnedTLS(certificate string) (*tls.Config, error) {
	config, err := ClientTLS(certificate)
	config.ServerName = pinnedName
	return config, err
}

func poolOf(certificates string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(certificates)) {
		return nil, errors.New("there is no certificate in PEM form")
	}
	return pool, nil
}

// baseTLS turns off two features that spend bytes to speed up web pages.
func baseTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true}
}
