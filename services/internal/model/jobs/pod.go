package jobs

import (
	"errors"

	"google.golang.org/protobuf/types/known/structpb"
	corev1 "k8s.io/api/core/v1"
	strict "sigs.k8s.io/json"

	"example.com/muster/services/internal/model/fielderr"
)

// ReadPod refuses a field that a PodSpec does not have, which Kubernetes would only ignore.
func ReadPod(path string, written *structpb.Struct) (*corev1.PodSpec, error) {
	encoded, err := written.MarshalJSON()
	if err != nil {
		return nil, fielderr.Wrap(path, err)
	}
	var pod corev1.PodSpec
	unknown, err := strict.UnmarshalStrict(encoded, &pod, strict.DisallowUnknownFields)
	if field, ok := errors.AsType[strict.FieldError](errors.Join(unknown...)); ok {
		return nil, fielderr.New(path+"."+field.FieldPath(), "a pod's spec has no such field")
	}
	return &pod, fielderr.Wrap(path, err)
}
