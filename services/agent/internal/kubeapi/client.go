// Package kubeapi is the agent's side of the Kubernetes API. It knows only the few groups that
// the agent uses: client-go's clientset knows them all, and takes minutes to compile.
package kubeapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"example.com/muster/services/internal/base/version"
)

const callTimeout = 5 * time.Second

// A Client reaches one cluster.
type Client struct {
	// Each has a rate limit of its own, so that no burst of other calls delays the lease.
	core, jobs, batch, coordination, authorization *rest.RESTClient
	metadata                                       metadata.Interface
}

// New connects on first use.
func New(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), batchv1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme), authorizationv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = 50, 100
	config.UserAgent = "muster-agent/" + version.Version
	config.ContentType = runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	var (
		c    Client
		errs [6]error
	)
	group := func(root string, version schema.GroupVersion) (*rest.RESTClient, error) {
		own := *config
		own.APIPath, own.GroupVersion = root, &version
		return rest.RESTClientForConfigAndClient(&own, transport)
	}
	c.core, errs[0] = group("/api", corev1.SchemeGroupVersion)
	c.coordination, errs[1] = group("/apis", coordinationv1.SchemeGroupVersion)
	c.authorization, errs[2] = group("/apis", authorizationv1.SchemeGroupVersion)
	c.jobs, errs[4] = group("/api", corev1.SchemeGroupVersion)
	c.batch, errs[5] = group("/apis", batchv1.SchemeGroupVersion)
	c.metadata, errs[3] = metadata.NewForConfigAndClient(config, transport)
	return &c, errors.Join(errs[:]...)
}

// ClusterUID is the uid of the kube-system namespace, which lasts as long as its cluster.
func (c *Client) ClusterUID(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var system corev1.Namespace
	if err := c.core.Get().Resource("namespaces").Name(metav1.NamespaceSystem).Do(ctx).Into(&system); err != nil {
		return "", fmt.Errorf("read the kube-system namespace: %w", err)
	}
	return string(system.UID), nil
}

// A Right is one verb on one resource. An empty Namespace or Name means all.
type Right = authorizationv1.ResourceAttributes

// Rights lists all that the agent needs, apart from its lease.
func Rights() []Right {
	rights := []Right{{Verb: "get", Resource: "namespaces", Name: metav1.NamespaceSystem}}
	for _, resource := range []string{"nodes", "pods", "events"} {
		for _, verb := range []string{"get", "list", "watch"} {
			rights = append(rights, Right{Verb: verb, Resource: resource})
		}
	}
	for _, kind := range readableOwners {
		rights = append(rights, Right{Verb: "get", Group: kind.group, Resource: kind.resource})
	}
	return rights
}

// Has asks the API server whether this client has a right.
func (c *Client) Has(ctx context.Context, right Right) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right}}
	err := c.authorization.Post().Resource("selfsubjectaccessreviews").Body(review).Do(ctx).Into(review)
	return review.Status.Allowed, err
}
