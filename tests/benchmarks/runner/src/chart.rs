//! The results as charts.

use crate::cost::Cost;
use crate::report::{CPU, ratio};
use crate::shedding::{Curve, MILLISECONDS, OFFERED};
use crate::sides::Kind;
use crate::workloads::Workload;

const LEFT: f64 = 150.0;
/// The width of a ratio of one.
const SCALE: f64 = 360.0;
const TOP: usize = 50;
const ROW: usize = 18;

pub fn draw(results: &[(Workload, Vec<Cost>)]) -> String {
    let ratios = results
        .iter()
        .filter_map(|(workload, costs)| Some((workload.name, ratio(costs, Kind::Equipped, CPU)?)));
    let (mut bars, mut y) = (String::new(), TOP);
    for (name, ratio) in ratios {
        let (width, colour) =
            (ratio.min(1.5) * SCALE, if ratio <= 1.0 { "#2a7d6b" } else { "#c4572d" });
        let (label, end, base) = (LEFT - 8.0, LEFT + width + 6.0, y + 11);
        bars += &format!(
            "<text x='{label}' y='{base}' text-anchor='end'>{name}</text>\
             <rect x='{LEFT}' y='{y}' width='{width:.0}' height='13' fill='{colour}'/>\
             <text x='{end:.0}' y='{base}' stroke='white' stroke-width='4' paint-order='stroke'>{ratio:.2}</text>\n"
        );
        y += ROW;
    }
    let (peer, height) = (LEFT + SCALE, y + 10);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='740' height='{height}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='20' font-size='14' font-weight='bold'>Lily's CPU time, as a share of the best equipped peer's. Less is better.</text>\n\
         <text x='{peer}' y='40' text-anchor='middle'>the best peer</text>\n\
         <path d='M{peer} 44V{y}' stroke='#555'/>\n{bars}</svg>\n"
    )
}

/// A panel for each action, with the offered load on a logarithmic axis.
pub fn draw_curves(curves: &[Curve]) -> String {
    let (mut parts, y) = (String::new(), |share: f64| 250.0 - 190.0 * share);
    for (panel, milliseconds) in MILLISECONDS.into_iter().enumerate() {
        let left = 50.0 + 360.0 * panel as f64;
        let x = |offered: f64| left + 300.0 * (offered / OFFERED[0]).log(OFFERED[4] / OFFERED[0]);
        parts += &format!("<text x='{left}' y='46'>An action of {milliseconds} ms</text>\n");
        for share in [0.0, 0.5, 1.0] {
            let (line, label, percent) = (y(share), left - 8.0, share * 100.0);
            parts += &format!(
                "<path d='M{left} {line}h300' stroke='#ddd'/><text x='{label}' y='{line}' dy='4' text-anchor='end'>{percent}%</text>\n"
            );
        }
        for offered in OFFERED {
            parts += &format!(
                "<text x='{:.0}' y='268' text-anchor='middle'>{offered}×</text>\n",
                x(offered)
            );
        }
        for (index, curve) in
            curves.iter().filter(|curve| curve.milliseconds == milliseconds).enumerate()
        {
            let colour = ["#2a7d6b", "#c4572d", "#4a63b8"][index.div_ceil(2) % 3];
            let dashes = if curve.side.ends_with("limited") { "5 4" } else { "none" };
            let stroke = format!(
                "fill='none' stroke='{colour}' stroke-width='2' stroke-dasharray='{dashes}'"
            );
            let points = OFFERED.iter().zip(&curve.successes);
            let points: String = points
                .map(|(offered, share)| format!("{:.0},{:.0} ", x(*offered), y(*share)))
                .collect();
            parts += &format!("<polyline points='{points}' {stroke}/>\n");
            if panel == 0 {
                let (key, side) = (50 + 130 * index, &curve.side);
                parts += &format!(
                    "<path d='M{key} 292h22' {stroke}/><text x='{key}' dx='27' y='296'>{side}</text>\n"
                );
            }
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='740' height='310' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='20' font-size='14' font-weight='bold'>Successes against offered load, both relative to the capacity. More is better.</text>\n\
         {parts}</svg>\n"
    )
}
