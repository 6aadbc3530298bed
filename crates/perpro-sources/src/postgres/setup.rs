//! What `perpro check` tells a database's owner.

use perpro_broker::Roles;
use postgres_protocol::escape::escape_identifier;

use super::login::Server;
use crate::Setup;

/// The CA is trusted for its members alone.
const GROUP: &str = "perpro_people";

pub(super) fn of(server: &Server, loopback: bool, roles: &Roles, by_certificate: bool) -> Setup {
    let ((listed, templates), database) = (roles.names(), escape_identifier(&server.database));
    let create =
        |role: &str| format!("CREATE ROLE {} LOGIN IN ROLE {GROUP};", escape_identifier(role));
    let mut sql = vec![
        format!("CREATE ROLE {GROUP} NOLOGIN;"),
        format!("GRANT CONNECT ON DATABASE {database} TO {GROUP};"),
    ];
    sql.extend(listed.into_iter().map(create));
    sql.extend(
        templates.iter().map(|template| format!("-- For each person: {}", create(template))),
    );
    sql.push(format!("-- For a role that exists already: GRANT {GROUP} TO name;"));

    let (kind, method) = (
        if server.tls.is_some() { "hostssl" } else { "host" },
        if by_certificate { "cert" } else { "scram-sha-256" },
    );
    let mut pg_hba = vec!["# Above every line that these roles could match.".to_owned()];
    if by_certificate {
        pg_hba.push(
            "# postgresql.conf needs ssl = on, and ssl_ca_file with the gateway's ca_cert.".into(),
        );
    }
    if !loopback {
        pg_hba.push("# Put the gateway's address in place of samenet.".into());
    }
    pg_hba.push(format!(
        "{kind} {database} +{GROUP} {} {method}",
        if loopback { "samehost" } else { "samenet" }
    ));
    Setup { sql: sql.join("\n"), pg_hba: pg_hba.join("\n") }
}
