version: v2
plugins:
  - local: protoc-gen-go
    out: .
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: .
    opt: paths=source_relative
  # The HTTP binding lives with the api service, which keeps this module's dependencies small.
  - local: protoc-gen-grpc-gateway
    out: ../services/api/internal/routes
    strategy: all
    opt:
      - standalone=true
      - module=example.com/muster/proto/muster/v1
      - grpc_api_configuration=muster/v1/api.http.yaml
  - local: protoc-gen-openapiv2
    out: ../services/api/internal/openapi
    strategy: all
    opt:
      - grpc_api_configuration=muster/v1/api.http.yaml
      - openapi_configuration=muster/v1/api.openapi.yaml
      - allow_merge=true
      - merge_file_name=muster
      - json_names_for_fields=false
      - disable_service_tags=true
