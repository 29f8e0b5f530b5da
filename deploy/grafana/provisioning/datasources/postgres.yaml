apiVersion: 1

# It answers only under the compose profile `postgres`.
datasources:
  - name: PostgreSQL
    uid: postgres
    type: grafana-postgresql-datasource
    url: postgres:5432
    user: grafana
    jsonData:
      database: tidemill
      sslmode: disable
      postgresVersion: 1500
