openapiOptions:
  file:
    # The merged document takes its heading from the first file that has one.
    - file: muster/v1/api.proto
      option:
        info:
          title: Muster
          version: v1
        securityDefinitions:
          security:
            token: {type: TYPE_API_KEY, in: IN_HEADER, name: Authorization, description: "The word Bearer, a space and a token"}
        security:
          - securityRequirement: {token: {}}
