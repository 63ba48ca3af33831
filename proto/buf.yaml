version: v2
lint:
  use: [STANDARD]
  # The operator package is OSMO's wire contract, so its names are not ours to choose.
  ignore_only:
    PACKAGE_VERSION_SUFFIX: [operator]
    ENUM_VALUE_PREFIX: [operator]
    ENUM_ZERO_VALUE_SUFFIX: [operator]
    RPC_REQUEST_STANDARD_NAME: [operator]
    RPC_RESPONSE_STANDARD_NAME: [operator]
    RPC_REQUEST_RESPONSE_UNIQUE: [operator]
breaking:
  use: [FILE]
