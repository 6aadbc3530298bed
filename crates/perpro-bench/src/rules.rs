//! A company's rules: for fifty teams, of which each caller is in five, and for all engineers.

use anyhow::Result;
use serde_json::json;

use crate::issuer::{GROUP, Issuer};

const TEAMS: usize = 50;

pub(crate) fn tokens(issuer: &Issuer, count: usize) -> Result<Vec<String>> {
    let token = |caller: usize| {
        let teams = (0..5).map(|n| format!("team{}", (caller + n * 11) % TEAMS));
        let groups: Vec<_> = teams.chain([GROUP.to_owned()]).collect();
        issuer.token_of(caller, "groups", json!(groups))
    };
    (0..count).map(token).collect()
}

/// A caller matches about a third of them, and one in five covers the tool that is called.
pub(crate) fn besides_the_usual(count: usize) -> String {
    let rule = |n: usize| {
        let (team, all) = (format!("team{}", n / 10 % TEAMS), GROUP.to_owned());
        let (effect, group, tools, when) = match n % 10 {
            0 => ("allow", team, "echo".into(), format!("args.project == \"project{n}\"")),
            1 => ("deny", team, "*".into(), format!("has(args.limit) && args.limit > {}", 100 + n)),
            2 => ("allow", all, format!("search_area{n}_*"), String::new()),
            3 => ("deny", all, format!("delete_area{n}_*"), String::new()),
            4 => ("approve", all, format!("deploy_{n}"), "args.project == \"live\"".into()),
            5 | 6 => ("allow", team, format!("update_{n}"), format!("args.limit <= {n}")),
            _ => ("allow", team, format!("*_report_{n}"), String::new()),
        };
        let when = if when.is_empty() { when } else { format!("when = '{when}'\n") };
        format!(
            "[[rules]]\nname = 'rule-{n}'\neffect = '{effect}'\ngroups = ['corp:{group}']\n\
             tools = ['bench__{tools}']\n{when}"
        )
    };
    (0..count).map(rule).collect()
}
