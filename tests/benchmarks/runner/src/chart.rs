//! The summary as a bar chart.

use crate::cost::Cost;
use crate::report::{INSTRUCTIONS, ratio};
use crate::sides::Kind;
use crate::workloads::Workload;

const LEFT: f64 = 150.0;
/// The width of a ratio of one.
const SCALE: f64 = 360.0;
const TOP: usize = 50;
const ROW: usize = 18;

pub fn draw(results: &[(Workload, Vec<Cost>)]) -> String {
    let ratios = results.iter().filter_map(|(workload, costs)| {
        Some((workload.name, ratio(costs, Kind::Equipped, INSTRUCTIONS)?))
    });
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
         <text x='10' y='20' font-size='14' font-weight='bold'>Lily's instructions, as a share of the best equipped peer's. Less is better.</text>\n\
         <text x='{peer}' y='40' text-anchor='middle'>axum or actix-web</text>\n\
         <path d='M{peer} 44V{y}' stroke='#555'/>\n{bars}</svg>\n"
    )
}
