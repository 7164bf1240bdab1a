//! One self-contained page for an audit. It has no script and loads nothing.

use std::collections::BTreeMap;

use super::wording::explanation;
use crate::common::text::{count, printable};
use crate::model::finding::{Finding, RulePage, Severity};
use crate::model::report::{Report, Verdict};

const STYLE: &str = include_str!("page.css");

/// Markup that is safe to put on the page. Text becomes markup only through `text`.
#[derive(Clone, Default)]
struct Html(String);

fn text(plain: &str) -> Html {
    let escapes = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
        ('\'', "&#39;"),
    ];
    Html(
        escapes
            .into_iter()
            .fold(printable(plain), |text, (special, entity)| {
                text.replace(special, entity)
            }),
    )
}

/// Text in which `this` is code.
fn prose(plain: &str) -> Html {
    if !plain.matches('`').count().is_multiple_of(2) {
        return text(plain);
    }
    plain
        .split('`')
        .enumerate()
        .map(|(index, part)| {
            if index % 2 == 1 {
                tag("code", &[], text(part))
            } else {
                text(part)
            }
        })
        .collect()
}

fn tag(name: &'static str, attributes: &[(&'static str, &str)], inside: Html) -> Html {
    let attributes: String = attributes
        .iter()
        .map(|(key, value)| format!(" {key}=\"{}\"", text(value).0))
        .collect();
    Html(format!("<{name}{attributes}>{}</{name}>", inside.0))
}

impl FromIterator<Html> for Html {
    fn from_iter<T: IntoIterator<Item = Html>>(parts: T) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

fn all<const N: usize>(parts: [Html; N]) -> Html {
    parts.into_iter().collect()
}

/// Nothing at all where there is nothing under the heading.
fn part(heading: &str, container: &'static str, inside: Html) -> Html {
    if inside.0.is_empty() {
        inside
    } else {
        all([tag("h3", &[], text(heading)), tag(container, &[], inside)])
    }
}

pub fn render(reports: &[Report], rules: &[RulePage]) -> String {
    let verdicts = [
        Verdict::WillFail,
        Verdict::AtRisk,
        Verdict::NotChecked,
        Verdict::Ready,
    ];
    let tallies = verdicts.map(|verdict| {
        (
            verdict,
            reports
                .iter()
                .filter(|report| report.verdict == verdict)
                .count(),
        )
    });
    let tallies = tallies
        .iter()
        .filter(|(_, number)| *number > 0)
        .map(|(verdict, number)| format!("{number} {}", verdict.words()));
    let site = reports
        .iter()
        .find_map(|report| report.site.as_ref())
        .map_or(String::new(), |site| format!(" for {site}"));
    let lead = format!(
        "{}: {}. Checked by sifready {}.",
        count(reports.len(), "input"),
        tallies.collect::<Vec<_>>().join(", "),
        env!("CARGO_PKG_VERSION")
    );
    let (title, sections) = (
        format!("Image audit{site}"),
        reports
            .iter()
            .enumerate()
            .map(|(index, report)| section(index, report))
            .collect(),
    );
    let body = all([
        tag("h1", &[], text(&title)),
        tag("p", &[], text(&lead)),
        matrix(reports, rules),
        sections,
    ]);
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n{}\n<style>\n{STYLE}</style></head>\n{}</html>\n",
        tag("title", &[], text(&title)).0,
        tag("body", &[], body).0
    )
}

fn badge(report: &Report) -> Html {
    let class = match report.verdict {
        Verdict::Ready => "ready",
        Verdict::AtRisk => "warning",
        Verdict::WillFail | Verdict::NotChecked => "error",
    };
    tag(
        "span",
        &[("class", &format!("badge {class}"))],
        text(report.verdict.words()),
    )
}

/// Images against the rules that found something, the gravest on the left.
fn matrix(reports: &[Report], rules: &[RulePage]) -> Html {
    let mut gravest: BTreeMap<&str, Severity> = BTreeMap::new();
    for finding in reports.iter().flat_map(|report| &report.findings) {
        let known = gravest.entry(&finding.rule).or_insert(finding.severity);
        *known = finding.severity.max(*known);
    }
    let mut columns: Vec<&str> = gravest.keys().copied().collect();
    columns.sort_by_key(|id| std::cmp::Reverse(gravest[id]));
    let summary = |id: &str| {
        rules
            .iter()
            .find(|rule| rule.id == id)
            .map_or("", |rule| rule.summary)
    };
    let heads = columns.iter().map(|id| {
        tag(
            "th",
            &[("class", "rule"), ("title", summary(id))],
            tag("span", &[], text(id)),
        )
    });
    let head = tag(
        "tr",
        &[],
        all([
            tag("th", &[], text("Input")),
            tag("th", &[], text("Verdict")),
            heads.collect(),
        ]),
    );
    let row = |(index, report): (usize, &Report)| {
        let cell = |id: &&str| {
            let found: Vec<&Finding> = report
                .findings
                .iter()
                .filter(|finding| finding.rule == *id)
                .collect();
            let Some(first) = found.first() else {
                return tag("td", &[], Html::default());
            };
            // A letter as well as a colour, for print and for readers who do not see the colour.
            let (severity, number) = (
                first.severity.to_string(),
                if found.len() > 1 {
                    found.len().to_string()
                } else {
                    String::new()
                },
            );
            tag(
                "td",
                &[
                    ("class", &format!("hit {severity}")),
                    ("title", &first.message),
                ],
                text(&(severity[..1].to_uppercase() + &number)),
            )
        };
        let name = tag(
            "a",
            &[("href", &format!("#input-{index}"))],
            text(&report.input),
        );
        tag(
            "tr",
            &[],
            all([
                tag("td", &[], name),
                tag("td", &[], badge(report)),
                columns.iter().map(cell).collect(),
            ]),
        )
    };
    let table = tag(
        "table",
        &[("class", "matrix")],
        all([head, reports.iter().enumerate().map(row).collect()]),
    );
    all([
        tag("div", &[("class", "wide")], table),
        tag(
            "p",
            &[("class", "quiet")],
            text("E error, W warning, N note, with a count where there are several."),
        ),
    ])
}

fn section(index: usize, report: &Report) -> Html {
    let item = |line: &String| tag("li", &[], prose(line));
    let changes = report.changes.iter().map(|change| {
        item(&format!(
            "{} ({})",
            change.description,
            change.rule.as_deref().unwrap_or("requested")
        ))
    });
    let output = report.output.iter().flat_map(|output| {
        [format!("output: {}", output.path)]
            .into_iter()
            .chain(output.notes.clone())
    });
    let commands = report.run.iter().flat_map(|run| {
        run.commands
            .iter()
            .cloned()
            .chain(run.notes.iter().map(|note| format!("# {note}")))
    });
    let identity = [
        Some(report.identity()),
        report.digest.clone(),
        report.error.clone(),
    ]
    .into_iter()
    .flatten()
    .filter(|line| !line.is_empty());
    let parts = [
        tag(
            "h2",
            &[],
            all([text(&format!("{} ", report.input)), badge(report)]),
        ),
        tag(
            "p",
            &[("class", "quiet")],
            text(&identity.collect::<Vec<_>>().join(" · ")),
        ),
        part(
            "Findings",
            "div",
            report.findings.iter().map(finding).collect(),
        ),
        part(
            "Repairs made",
            "ul",
            changes.chain(output.map(|line| item(&line))).collect(),
        ),
        part("Inventory", "div", inventory(report)),
        part(
            "To run it",
            "pre",
            commands
                .map(|line| all([text(&line), Html("\n".into())]))
                .collect(),
        ),
    ];
    tag("section", &[("id", &format!("input-{index}"))], all(parts))
}

fn finding(finding: &Finding) -> Html {
    let severity = finding.severity.to_string();
    let heading = all([
        tag("b", &[], text(&format!("{severity} "))),
        tag(
            "span",
            &[("class", "quiet")],
            text(&format!("{} ", finding.rule)),
        ),
        prose(&finding.message),
    ]);
    let lines = explanation(finding)
        .into_iter()
        .map(|(label, line)| all([tag("dt", &[], text(label)), tag("dd", &[], prose(&line))]));
    let class = format!("finding {severity}");
    let attributes = [("class", class.as_str()), ("open", "")];
    tag(
        "details",
        &attributes[..if finding.severity == Severity::Note {
            1
        } else {
            2
        }],
        all([
            tag("summary", &[], heading),
            tag("dl", &[], lines.collect()),
        ]),
    )
}

fn inventory(report: &Report) -> Html {
    let row = |cell: &'static str, cells: [String; 6]| {
        tag(
            "tr",
            &[],
            cells
                .iter()
                .map(|content| tag(cell, &[], text(content)))
                .collect(),
        )
    };
    let rows: Html = (report.inventory.packages.iter())
        .map(|package| {
            let lists = [
                package.needs(),
                package.outside_libraries.clone(),
                package.gpu_targets.clone(),
            ]
            .map(|items| items.join(", "));
            let [needs, libraries, targets] = lists;
            row(
                "td",
                [
                    package.name.clone(),
                    package.version.clone(),
                    package.earned_tag.clone().unwrap_or_default(),
                    needs,
                    libraries,
                    targets,
                ],
            )
        })
        .collect();
    let head = row(
        "th",
        [
            "Package",
            "Version",
            "Earns",
            "Needs",
            "Outside libraries",
            "GPU code",
        ]
        .map(str::to_owned),
    );
    let overview = Some(report.inventory.overview().join(", "))
        .filter(|line| !line.is_empty())
        .map(|line| tag("p", &[], text(&line)));
    overview
        .into_iter()
        .chain((!rows.0.is_empty()).then(|| {
            tag(
                "div",
                &[("class", "wide")],
                tag("table", &[], all([head, rows])),
            )
        }))
        .collect()
}
