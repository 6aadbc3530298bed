//! Runs the rows of a mode, each in a directory of its own.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use futures_util::future::join_all;

use crate::report::{self, Row, Table};
use crate::rig::Bench;
use crate::{disk, growth, measure, soak, wide, workload};

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Table,
    Wide,
    Growth,
    Soak(Duration),
}

impl Mode {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Wide => "wide",
            Self::Growth => "growth",
            Self::Soak(_) => "soak",
        }
    }

    pub(crate) async fn run(self, bench: &Bench, only: &[String]) -> Result<Table> {
        let columns = match self {
            Self::Table => measure::COLUMNS,
            Self::Wide => wide::COLUMNS,
            Self::Growth => growth::COLUMNS,
            Self::Soak(_) => soak::COLUMNS,
        };
        let mut table = Table::begin(&report::heading(bench, self)?, columns, bench.smoke);
        match self {
            Self::Table => {
                let row = async |name: workload::Name, dir: &Path| {
                    measure::measure(bench, &name.workload(), dir).await
                };
                rows(&mut table, only, row).await?;
            }
            Self::Wide => {
                let row = async |name, dir: &Path| wide::measure(bench, name, dir).await;
                rows(&mut table, only, row).await?;
            }
            Self::Growth => {
                let row = async |name, dir: &Path| growth::measure(bench, name, dir).await;
                rows(&mut table, only, row).await?;
            }
            Self::Soak(length) => {
                in_scratch(async |dir| soak::soak(bench, length, dir, &mut table).await).await?;
            }
        }
        Ok(table)
    }
}

fn spell(name: &impl ValueEnum) -> String {
    name.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

pub(crate) fn select<Name: ValueEnum>(only: &[String]) -> Result<Vec<Name>> {
    let all = Name::value_variants();
    let parse = |name: &String| {
        let known: Vec<_> = all.iter().map(spell).collect();
        Name::from_str(name, false)
            .map_err(|_| anyhow!("no row {name}; there are {}", known.join(", ")))
    };
    if only.is_empty() { Ok(all.to_vec()) } else { only.iter().map(parse).collect() }
}

/// A row that fails voids the run, but the others are still shown.
async fn rows<Name: ValueEnum>(
    table: &mut Table,
    only: &[String],
    measure: impl AsyncFn(Name, &Path) -> Result<Vec<Row>>,
) -> Result<()> {
    let mut failed = Vec::new();
    for name in select::<Name>(only)? {
        let spelled = spell(&name);
        match Box::pin(in_scratch(async |dir| measure(name, dir).await)).await {
            Ok(rows) => rows.into_iter().for_each(|row| table.add(row)),
            Err(error) => {
                eprintln!("{spelled} failed: {error:#}");
                failed.push(spelled);
            }
        }
    }
    ensure!(failed.is_empty(), "the run is void: {} failed", failed.join(", "));
    Ok(())
}

/// Every mode, briefly and at once.
pub(crate) async fn smoke(bench: &Bench) -> Result<()> {
    let wide: Vec<_> = wide::Name::value_variants().iter().map(spell).collect();
    let whole = [Mode::Table, Mode::Growth, Mode::Soak(Duration::from_millis(200))];
    let parts = whole
        .map(|mode| (mode, [].as_slice()))
        .into_iter()
        .chain(wide.chunks(6).map(|only| (Mode::Wide, only)));
    let tables = join_all(parts.map(|(mode, only)| mode.run(bench, only))).await;
    let errors: Vec<_> =
        tables.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

/// A failure keeps the directory, since only the evidence holds the cause of a refusal.
pub(crate) async fn in_scratch<T>(work: impl AsyncFnOnce(&Path) -> Result<T>) -> Result<T> {
    let dir = disk::scratch()?;
    let result = work(dir.path()).await;
    if result.is_err() {
        eprintln!("The config, logs and evidence are kept in {}", dir.keep().display());
    }
    result
}
