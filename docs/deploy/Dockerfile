# Build from the repository's root:
#   docker build -f docs/deploy/Dockerfile --target server -t sparsewire:0.1.0 .
#   docker build -f docs/deploy/Dockerfile --target spark -t sparsewire-spark:0.1.0 .
ARG SPARK_IMAGE=spark:python3

FROM golang:1.26 AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
WORKDIR /src
COPY . .
RUN mkdir -p /out && CGO_ENABLED=0 go build -trimpath -o /out/sparsewire ./cmd/sparsewire
RUN python3 -m pip wheel --no-deps --wheel-dir /out .

# A standing server.
FROM scratch AS server
COPY --from=build /out/sparsewire /sparsewire
USER 65532:65532
EXPOSE 7470 7471
ENTRYPOINT ["/sparsewire"]
CMD ["serve", "--help"]

# A Spark driver or executor, with PyTorch.
FROM ${SPARK_IMAGE} AS spark
USER root
COPY --from=build /out/*.whl /tmp/wheels/
RUN python3 -m pip install --no-cache-dir /tmp/wheels/*.whl torch safetensors tqdm pyarrow "pandas<3"
USER spark
