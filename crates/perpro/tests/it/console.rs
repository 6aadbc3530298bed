//! The console's own session and its guards.

use http::Method;

use crate::support::*;

#[tokio::test]
async fn a_link_works_once_and_a_bearer_token_never() {
    let (gateway, alice) = Gateway::for_alice(&Mock::start().await.toml("up")).await;
    let (link, console) =
        (gateway.console_link("alice", &[]).await, format!("{}/console", gateway.origin));
    let mut person = Person::new("alice");
    assert_contains(&person.open(&link).await.text, "local:alice");
    assert_eq!(person.open(&console).await.status, 403, "a preview must not sign in");
    let home = person.post(&link, &[]).await;
    assert_contains(&home.text, "What acts in your name");
    assert_eq!(Person::new("late").post(&link, &[]).await.status, 403);
    assert_eq!(alice.at(console.clone()).send(Method::GET, String::new()).await.status, 303);
    assert!(!gateway.stored().contains(link.split("code=").nth(1).unwrap()));

    let policy = home.headers["content-security-policy"].to_str().unwrap();
    assert!(
        ["default-src 'none'", "frame-ancestors 'none'", "form-action 'self'"]
            .iter()
            .all(|part| policy.contains(part))
    );
    person.submit(&home, &[("action", "sign-out")]).await;
    assert_eq!(person.open(&console).await.status, 403);
}

#[tokio::test]
async fn a_person_revokes_their_own_tokens_and_no_other_site_does() {
    let (gateway, alice) = Gateway::for_alice(&Mock::start().await.toml("up")).await;
    let bob = gateway.person("bob").await;
    let ids = column(&gateway.json(&["token", "list"]).await.into(), "id");
    let [hers, his] = [0, 1].map(|place| format!("revoke-token {}", ids[place]));
    let ((mut person, home), (_, bobs_home)) =
        (Person::enter(&gateway, "alice", &[]).await, Person::enter(&gateway, "bob", &[]).await);
    assert!(home.text.contains(&hers) && !home.text.contains(&his));

    for key in ["", bobs_home.form_key()] {
        assert_eq!(
            person.post(home.url.as_str(), &[("action", &hers), ("form_key", key)]).await.status,
            403
        );
    }
    person.submit(&home, &[("action", &his)]).await;
    assert_eq!([alice.status().await, bob.status().await], [200, 200]);
    person.submit(&home, &[("action", &hers)]).await;
    assert_eq!(alice.status().await, 401);
}

#[tokio::test]
async fn behind_https_the_cookie_is_the_hosts_alone() {
    let (gateway, _) = Gateway::for_alice(&format!(
        "public_url = 'https://mcp.example'\n{}",
        Mock::start().await.toml("up")
    ))
    .await;
    let link =
        gateway.console_link("alice", &[]).await.replace("https://mcp.example", &gateway.origin);
    let entered = Person::new("alice").post(&link, &[]).await;
    let cookie = entered.headers["set-cookie"].to_str().unwrap();
    assert!(
        cookie.starts_with("__Host-")
            && ["Secure", "HttpOnly", "SameSite=Lax"].iter().all(|part| cookie.contains(part))
    );
}
