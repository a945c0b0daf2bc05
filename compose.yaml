# Fleetwarden behind Caddy, which gets and renews the certificate. docs/operations.md has the steps.
name: fleetwarden

x-service: &service
  restart: unless-stopped  # rented instances go on billing, so never give up
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:  # or the log could fill the database's disk
    driver: json-file
    options: {max-size: 10m, max-file: "5"}

services:
  fleetwarden:
    <<: *service
    build: .
    # It publishes no port, and believes the forwarded address and scheme of Caddy alone.
    command: [serve, --host, 0.0.0.0, --proxy, 172.29.84.2]
    env_file:
      - {path: .env, format: raw}  # or Compose would take a $ in a password for a variable
    environment:
      PUBLIC_URL: https://${DOMAIN:?Add a line like DOMAIN=fleet.example.com to .env}
      DATA_DIR: /data
    volumes: [data:/data]
    extra_hosts: ["host.docker.internal:host-gateway"]  # for a queue or a model on this machine
    init: true  # it reaps the processes of a task runner that was killed
    stop_grace_period: 30s

  caddy:
    <<: *service
    image: caddy:2
    cap_add: [NET_BIND_SERVICE]
    environment:
      DOMAIN: ${DOMAIN}
    ports: ["80:80", "443:443"]
    volumes:
      - ./deploy/Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    networks:
      default:
        ipv4_address: 172.29.84.2

volumes:
  data:
  certificates:

networks:
  default:
    ipam:
      config:
        # Other containers get addresses from the upper half, so none can take Caddy's.
        - {subnet: 172.29.84.0/24, ip_range: 172.29.84.128/25, gateway: 172.29.84.1}
