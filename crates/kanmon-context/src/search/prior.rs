//! How likely a tool is to be wanted before any query. It settles what a vague query leaves open.

use std::collections::HashMap;

use serde_json::Value;

use super::Tool;

/// The most that a tool loses for being unlike the rest of its server.
const SIDELINE_PENALTY: f32 = 0.3;
/// A score is divided by this power of one more than the number of required arguments.
const DEMAND_PENALTY: f32 = 0.1;

/// A tool that needs many arguments is a specialised one.
pub(super) fn simplicity(definition: &Value) -> f32 {
    let required = definition["inputSchema"]["required"].as_array().map_or(0, Vec::len);
    (1.0 + required as f32).powf(-DEMAND_PENALTY)
}

/// A tool that speaks of what its whole server speaks of does that server's main job.
pub(super) fn favour_typical(tools: &mut [Tool]) {
    let mut by_server = HashMap::<String, Vec<&mut Tool>>::new();
    for tool in tools {
        by_server.entry(tool.server.clone()).or_default().push(tool);
    }
    for tools in by_server.into_values() {
        let mut centre = HashMap::<usize, f32>::new();
        for (term, weight) in tools.iter().flat_map(|tool| &tool.gist) {
            *centre.entry(*term).or_default() += weight;
        }
        let closeness =
            |tool: &Tool| tool.gist.iter().map(|(term, weight)| weight * centre[term]).sum::<f32>();
        let closest = tools.iter().map(|tool| closeness(tool)).fold(1.0, f32::max);
        for tool in tools {
            tool.prior *= 1.0 - SIDELINE_PENALTY * (1.0 - closeness(tool) / closest);
        }
    }
}
