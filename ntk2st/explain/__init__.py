"""What differs, and by how much. Nothing here has a part in the p-value."""

from ntk2st.data.pooled import Pooled
from ntk2st.explain.effect import effect_size, typical_rows
from ntk2st.explain.importances import importances
from ntk2st.methods import Split
from ntk2st.networks.isolation import isolated
from ntk2st.networks.scoring import score_blind
from ntk2st.result import Explanation
from ntk2st.seeding import Seed


@isolated()
def explain(pooled: Pooled, n_x: int, seed: Seed) -> Explanation:
    """Train on half of the rows, and read the other half with that network.

    ``n_x`` counts the first sample as it was given, before any group was cut.
    """
    witness, held_out = Split().learn(pooled, seed)
    scores = score_blind(witness, held_out.rows).double().numpy()
    return Explanation(
        importances(pooled, witness, held_out, seed) if pooled.columns else {},
        effect_size(scores, held_out),
        typical_rows(scores, held_out, n_x),
    )
