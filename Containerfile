# Coney in place of RabbitMQ's image: the same user, folders, ports and commands.
#   docker build -f Containerfile -t coney .
# `make image` needs no daemon, and brings its own base and package.
ARG BASE=debian:12-slim

FROM $BASE AS build
RUN apt-get update && apt-get install -y --no-install-recommends make ca-certificates
COPY . /coney
RUN make -C /coney package

FROM scratch AS package
COPY --from=build /coney/build/coney_*.deb /

FROM $BASE
# The user comes first, or the package's own would take its number. Anybody may write to the
# folders, because OpenShift and `--user` choose another. Scripts written for RabbitMQ's image
# start the broker through docker-entrypoint.sh, which has nothing left to do.
RUN --mount=type=bind,from=package,target=/package \
    groupadd --system --gid 999 rabbitmq && \
    useradd --system --uid 999 --gid 999 --home-dir /var/lib/rabbitmq rabbitmq && \
    apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates /package/coney_*.deb && \
    apt-get clean && \
    rm -r /var/lib/apt/lists/* /var/lib/coney /etc/coney && \
    install -d -o rabbitmq -g rabbitmq -m 1777 \
        /etc/rabbitmq /etc/rabbitmq/conf.d /var/lib/rabbitmq /var/lib/rabbitmq/mnesia /var/log/rabbitmq && \
    ln -s /usr/lib/coney/bin/* /usr/local/bin/ && \
    ln -s /usr/bin/env /usr/local/bin/docker-entrypoint.sh
COPY --chown=999:999 packaging/10-defaults.conf /etc/rabbitmq/conf.d/

ENV HOME=/var/lib/rabbitmq \
    LANG=C.UTF-8 \
    RABBITMQ_MNESIA_BASE=/var/lib/rabbitmq/mnesia \
    RABBITMQ_NODENAME=rabbit
USER 999:999
VOLUME /var/lib/rabbitmq
EXPOSE 5671 5672 15671 15672 15674 15691 15692 25672 61613 61614
STOPSIGNAL SIGTERM
CMD ["rabbitmq-server"]
