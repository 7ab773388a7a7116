# A coordinator, its workers, Prometheus and Grafana on one host. docs/deploy.md has the steps.

name: samesum

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-samesum: &samesum
  <<: *confined
  image: samesum:cpu
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  stop_grace_period: 45s # Saving may take 30 s.

# At the host's own path, so that a job file means the same inside and outside.
x-data: &data
  type: bind
  source: ${DATA_ROOT:-/usr/share/datasets}
  target: ${DATA_ROOT:-/usr/share/datasets}
  read_only: true
  bind: {create_host_path: true}

x-caller: &caller
  <<: *samesum
  environment:
    SAMESUM_TLS_CA: /run/secrets/ca.crt
    SAMESUM_TOKEN_FILE: /run/secrets/token
  secrets: [ca.crt, token]
  networks: [cluster]
  depends_on:
    coordinator: {condition: service_healthy}

services:
  coordinator:
    <<: *samesum
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile.cpu}
    command:
      - serve
      - --listen=0.0.0.0:7600
      - --http=0.0.0.0:7601
      - --state=/var/lib/samesum
      - --data-root=${DATA_ROOT:-/usr/share/datasets}
      - --tls-cert=/run/secrets/tls.crt
      - --tls-key=/run/secrets/tls.key
      - --token-file=/run/secrets/token
    healthcheck:
      test: [CMD, samesum, status, --wait=3, --tls-ca=/run/secrets/ca.crt, --token-file=/run/secrets/token]
      interval: 10s
      timeout: 5s
      start_period: 5m # It first takes up its jobs.
    secrets: [ca.crt, tls.crt, tls.key, token]
    volumes: [*data, "state:/var/lib/samesum"]
    networks: [cluster, monitoring]
    ports: ["${PUBLISH:-127.0.0.1}:7600:7600", "${PUBLISH:-127.0.0.1}:7601:7601"]

  worker:
    <<: *caller
    command: [worker, "--coordinator=coordinator:7600", "--threads=${THREADS:-2}"]
    volumes: [*data, /var/cache/samesum]
    deploy:
      replicas: ${WORKERS:-2}

  # WORKERS=0 docker compose --profile gpu up --build --detach
  gpu-worker:
    <<: *caller
    profiles: [gpu]
    image: samesum:cuda
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile.cuda}
    command: [worker, "--coordinator=coordinator:7600", --gpus=all]
    volumes: [*data, /var/cache/samesum]
    shm_size: 1g # For NCCL.
    ulimits: {memlock: -1}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  # docker compose run --rm client status --coordinator coordinator:7600
  client:
    <<: *caller
    profiles: [client]
    restart: "no"
    volumes: [*data]

  # It asks for no password, so its port is not published.
  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    secrets: [ca.crt, token]
    networks: [monitoring]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/samesum.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana-datasources.yml:/etc/grafana/provisioning/datasources/samesum.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/samesum.yml:ro
      - ../grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    secrets: [grafana]
    networks: [monitoring]
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

secrets:
  ca.crt: {file: secrets/ca.crt}
  tls.crt: {file: secrets/tls.crt}
  tls.key: {file: secrets/tls.key}
  token: {file: secrets/token}
  grafana: {file: secrets/grafana}

networks:
  cluster:
  monitoring:

volumes:
  state:
  prometheus:
  grafana:
