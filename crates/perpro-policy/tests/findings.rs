//! Inputs that broke a property of a fuzz target.
#![cfg(test)]

use perpro_policy::Target;

#[test]
fn a_dot_segment_right_after_the_scheme_is_refused() {
    for uri in ["file:./etc/passwd", "file:../etc/passwd", "file:%2e%2e/a", "notes:.."] {
        assert!(Target::resource("files", uri).is_none(), "{uri}");
    }
    assert!(Target::resource("files", "notes:.hidden/a..b").is_some());
}
