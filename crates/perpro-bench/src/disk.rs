//! The disk under the evidence log: where to work, and what one sync costs there.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::report::median;

const TMPFS_MAGIC: i128 = 0x0102_1994;
/// About the size of a decision record.
const RECORD: [u8; 700] = [b'x'; 700];

/// A directory beside this program, since `/tmp` is often in memory, where a sync is free.
pub(crate) fn scratch() -> Result<TempDir> {
    let program = env::current_exe()?;
    let parent = program.parent().context("this program is in no directory")?;
    ensure!(
        i128::from(rustix::fs::statfs(parent)?.f_type) != TMPFS_MAGIC,
        "{} is on tmpfs; set CARGO_TARGET_DIR to a directory on a disk",
        parent.display()
    );
    Ok(TempDir::with_prefix_in("bench-", parent)?)
}

/// The median time to append a record and `fdatasync` it, over one second.
pub(crate) fn sync_ms(dir: &Path) -> Result<f64> {
    let mut file = File::options().create(true).append(true).open(dir.join("sync-probe"))?;
    let deadline = Instant::now() + Duration::from_secs(1);
    let mut times = Vec::new();
    while Instant::now() < deadline {
        let start = Instant::now();
        file.write_all(&RECORD)?;
        file.sync_data()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(median(times))
}
