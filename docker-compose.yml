# Servers to load into. Set STREAMER_MYSQL_PASSWORD, then: docker compose up --wait mysql
# Or set PGPASSWORD, then: docker compose up --wait postgres
services:
  mysql:
    image: mysql:8.4
    environment:
      MYSQL_DATABASE: streamer
      MYSQL_USER: streamer
      MYSQL_PASSWORD: ${STREAMER_MYSQL_PASSWORD:-}  # The image makes no user without one.
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    ports:
      - "127.0.0.1:3306:3306"
    volumes:
      - mysql:/var/lib/mysql
    healthcheck:
      # Over TCP, because the image's set-up runs a temporary server on the socket alone.
      test: ["CMD-SHELL", "MYSQL_PWD=$$MYSQL_PASSWORD mysql -h 127.0.0.1 -u streamer -e 'SELECT 1' streamer"]
      interval: 5s
      timeout: 5s
      retries: 30

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: streamer
      POSTGRES_PASSWORD: ${PGPASSWORD:-}  # The image does not start without one.
    ports:
      - "127.0.0.1:5432:5432"
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "streamer"]
      interval: 5s
      timeout: 5s
      retries: 30

  # Follows ./logs into MySQL: docker compose up streamer
  streamer:
    build: .
    command: ["/logs", "--follow", "-o", "mysql://streamer@mysql/streamer", "--listen", "0.0.0.0:9464"]
    environment:
      STREAMER_MYSQL_PASSWORD: ${STREAMER_MYSQL_PASSWORD:-}
    ports:
      - "127.0.0.1:9464:9464"
    volumes:
      - ./logs:/logs:ro
      - state:/var/lib/streamer
    depends_on:
      mysql:
        condition: service_healthy
    restart: unless-stopped

volumes:
  mysql:
  postgres:
  state:
