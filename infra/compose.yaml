# PostgreSQL, S3, MLflow, Prefect and a GPU worker on one host. See docs/operations.md.
name: valle

x-valle: &valle
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  restart: unless-stopped

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?Set it in infra/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?Set it in infra/.env}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1

x-in-project: &in-project
  <<: *valle
  user: ${VALLE_UID:?Set it in infra/.env}
  working_dir: /project
  volumes:
    - type: bind
      source: ${VALLE_PROJECT:?Set it in infra/.env}
      target: /project
  environment:
    <<: *s3-client
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: valle:${PREFECT_PASSWORD:?Set it in infra/.env}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    MLFLOW_TRACKING_USERNAME: valle
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?Set it in infra/.env}
    VALLE_MLFLOW_UI_URL: http://127.0.0.1:5000
    VALLE_CHECKPOINT_STORE: s3://valle/checkpoints
    VALLE_WEBHOOK_URL: ${VALLE_WEBHOOK_URL:-}
    VALLE_GIT_REMOTE: ${VALLE_GIT_REMOTE:-}
    HF_HOME: /project/.valle/huggingface

x-patient: &patient {interval: 5s, retries: 60}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: valle
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in infra/.env}
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      <<: *patient
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432]

  # SeaweedFS opens a gRPC port beside the S3 one, where anybody could add an S3 user. With a
  # certificate it admits only that certificate's holder.
  certificate:
    <<: *valle
    restart: "no"
    user: "0"
    command:
      - openssl
      - req
      - -x509
      - -newkey=rsa:2048
      - -noenc
      - -subj=/CN=s3
      - -days=36500
      - -keyout=/data/grpc.key
      - -out=/data/grpc.crt
    volumes: [s3:/data]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -s3
      - -s3.port=8333
      - -s3.port.iceberg=0
      - -master.port=9333
      - -master.peers=none
      - -master.volumeSizeLimitMB=1024
      - -volume.port=8080
      - -volume.max=0
      - -filer.port=8888
      - -ip=127.0.0.1  # master, volume and filer ask for no keys, so they stay in the container
      - -s3.ip.bind=0.0.0.0
    environment:
      <<: *s3-keys
      WEED_GRPC_CA: /data/grpc.crt
      WEED_GRPC_S3_CERT: /data/grpc.crt
      WEED_GRPC_S3_KEY: /data/grpc.key
    volumes: [s3:/data]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      <<: *patient
      test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"]
    depends_on:
      certificate: {condition: service_completed_successfully}

  bucket:
    <<: *valle
    restart: "no"
    command: [python, /opt/valle/infra/create_bucket.py, valle]
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

  mlflow:
    <<: *valle
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --app-name=valle
      - --backend-store-uri=postgresql+psycopg2://valle@postgres:5432/mlflow
      - --artifacts-destination=s3://valle/mlflow
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in infra/.env}
      VALLE_MLFLOW_PASSWORD: ${MLFLOW_PASSWORD:?Set it in infra/.env}
      VALLE_SERVICE_HOSTS: mlflow,${VALLE_SERVICE_HOSTS:-}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      <<: *patient
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  prefect:
    <<: *valle
    command: [python, -m, valle.orchestration.server, --host=0.0.0.0, --port=4200]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://valle@postgres:5432/prefect
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in infra/.env}
      PREFECT_SERVER_API_AUTH_STRING: valle:${PREFECT_PASSWORD:?Set it in infra/.env}
      PREFECT_API_AUTH_STRING: valle:${PREFECT_PASSWORD:?Set it in infra/.env}  # for its automations
      PREFECT_SERVER_UI_API_URL: /api
      VALLE_SERVICE_HOSTS: prefect,${VALLE_SERVICE_HOSTS:-}
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      <<: *patient
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
    depends_on:
      postgres: {condition: service_healthy}

  deploy:
    <<: *in-project
    restart: "no"
    command: [valle, deploy]
    depends_on:
      prefect: {condition: service_healthy}

  worker:
    <<: *in-project
    command: [prefect, worker, start, --pool=valle-gpu, --install-policy=never]
    hostname: worker  # a new container must know the old one's locks for its own
    shm_size: 8gb  # for NCCL
    stop_grace_period: 60s  # for a training to save
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
    depends_on:
      mlflow: {condition: service_healthy}
      deploy: {condition: service_completed_successfully}

configs:
  databases:
    content: |
      CREATE DATABASE mlflow;
      CREATE DATABASE prefect;

volumes:
  postgres:
  s3:
