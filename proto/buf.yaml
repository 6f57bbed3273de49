version: v2
lint:
  use: [STANDARD]
  # Link streams frames, which are neither requests nor responses.
  ignore_only:
    RPC_REQUEST_STANDARD_NAME: [muster/v1/service.proto]
    RPC_RESPONSE_STANDARD_NAME: [muster/v1/service.proto]
