-- The roles of compose.yaml's database. Tidemill makes its own tables, and Grafana can only read them.
CREATE ROLE tidemill LOGIN;
CREATE ROLE grafana LOGIN;
CREATE SCHEMA tidemill AUTHORIZATION tidemill;
GRANT USAGE ON SCHEMA tidemill TO grafana;
ALTER DEFAULT PRIVILEGES FOR ROLE tidemill IN SCHEMA tidemill GRANT SELECT ON TABLES TO grafana;
