# From the repository's root:
#   docker build -f docker/Dockerfile -t tidemill .
#   docker build -f docker/Dockerfile -t tidemill:cuda --target cuda .

ARG BASE=debian:12.12-slim

FROM ${BASE} AS build
WORKDIR /src/tidemill
# The packages first, so that a change to the sources does not install them again.
COPY dev ./
RUN ./dev setup
COPY . .
# For `tidemill --version`, since .git is not copied. JOBS is how many compilers run at once, each of up to 1 GB.
ARG TIDEMILL_COMMIT
ARG JOBS
RUN cmake -S . -B build -G Ninja -DTIDEMILL_TESTS=OFF && ./dev package

FROM ${BASE} AS service
COPY --from=build /src/tidemill/dist/*.deb /tmp/
# The user comes first, so that its number is the same in every image and a volume outlives an upgrade.
# Text is split into words by the locale C.UTF-8, which a trimmed BASE might lack.
RUN groupadd --gid 10001 tidemill \
 && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/tidemill --shell /usr/sbin/nologin tidemill \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/tidemill_*.deb ca-certificates curl \
      libpq5 \
 && rm -rf /var/lib/apt/lists/* /tmp/*.deb \
 && test -d /usr/lib/locale/C.utf8
USER 10001:10001
WORKDIR /var/lib/tidemill
VOLUME /var/lib/tidemill
EXPOSE 9464 50051
ENV TIDEMILL_HEALTH_URL=http://127.0.0.1:9464/readyz
# --insecure is for `https = true`, whose certificate will not name 127.0.0.1. Nothing secret is sent.
HEALTHCHECK --interval=5s --timeout=3s --start-period=2m \
  CMD ["sh", "-c", "curl --silent --show-error --fail --insecure --noproxy '*' \"$TIDEMILL_HEALTH_URL\" || exit 1"]
ENTRYPOINT ["tidemill"]
CMD ["serve", "--config", "/etc/tidemill/tidemill.toml"]

FROM build AS cuda-build
# The wheels unpack into what is nearly a toolkit's folder.
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3-pip \
 && pip install --no-cache-dir --no-deps --target /opt/wheels -r docker/cuda-requirements.txt \
 && mv /opt/wheels/nvidia/cu13 /usr/local/cuda \
 && cp -al /opt/wheels/nvidia/cudnn/include /opt/wheels/nvidia/cudnn/lib /usr/local/cuda/ \
 && mkdir -p /opt/image/licenses /opt/image/lib \
 && mv /opt/wheels/*.dist-info /opt/image/licenses/ \
 && rm -r /opt/wheels \
 && ln -s lib /usr/local/cuda/lib64 \
 && ln -s libcudart.so.13 /usr/local/cuda/lib/libcudart.so \
 && ln -s libcublas.so.13 /usr/local/cuda/lib/libcublas.so \
 && ln -s libcublasLt.so.13 /usr/local/cuda/lib/libcublasLt.so \
 && cp -al /usr/local/cuda/lib/libcublas*.so.13 /usr/local/cuda/lib/libcudnn*.so.9 \
      /usr/local/cuda/lib/libnvrtc.so.13 /usr/local/cuda/lib/libnvrtc-builtins.so.13.0 /opt/image/lib/
# Such as 90-real, to build for one kind of card. Empty is for all.
ARG CUDA_ARCHITECTURES
RUN cmake -S . -B build -DCUDAToolkit_ROOT=/usr/local/cuda ${CUDA_ARCHITECTURES:+"-DCMAKE_CUDA_ARCHITECTURES=$CUDA_ARCHITECTURES"} \
 && ninja -C build tidemill_cuda \
 && cmake --install build --prefix /opt/tidemill --component service --strip

FROM service AS cuda
COPY --from=cuda-build /opt/image /opt/nvidia
COPY --from=cuda-build /opt/tidemill/lib/tidemill /usr/lib/tidemill
# NVIDIA's container toolkit reads the last two, and mounts the host's driver.
ENV LD_LIBRARY_PATH=/opt/nvidia/lib NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Last, to be the default.
FROM service AS cpu
