// Llama's forward pass in float64, on weights as transformers lays them out.
import type { checkpoint } from './checkpoint.js';

type Vector = number[];

const dot = (a: Vector, b: ArrayLike<number>) => a.reduce((sum, x, i) => sum + x * b[i], 0);
const plus = (a: Vector, b: Vector) => a.map((x, i) => x + b[i]);

/** The last token's logits. Pair `i` of a head turns `slowdowns[i]` times more slowly than plain RoPE's. */
export function referenceLogits(
  { config, weights }: ReturnType<typeof checkpoint>,
  tokens: number[],
  slowdowns: number[] = [],
): Vector {
  const { head_dim: dim, hidden_size: width } = config;
  const linear = (name: string, x: Vector) => {
    const { shape, values } = weights.get(`${name}.weight`);
    const bias = weights.get(`${name}.bias`)?.values;
    return Array.from(
      { length: shape[0] },
      (_, row) => dot(x, values.subarray(row * x.length)) + (bias?.[row] ?? 0),
    );
  };
  const norm = (name: string, x: Vector) => {
    const rms = Math.sqrt(dot(x, x) / width + config.rms_norm_eps);
    return x.map((value, i) => (value / rms) * weights.get(`${name}.weight`).values[i]);
  };
  const rotate = (x: Vector, position: number) =>
    x.map((value, i) => {
      const pair = i % (dim / 2);
      const angle = (position * config.rope_theta ** ((-2 * pair) / dim)) / (slowdowns[pair] ?? 1);
      return (
        value * Math.cos(angle) + (i % dim < dim / 2 ? -x[i + dim / 2] : x[i - dim / 2]) * Math.sin(angle)
      );
    });
  const attend = (q: Vector, keys: Vector[], values: Vector[]) =>
    Array.from({ length: config.num_attention_heads }, (_, head) => {
      const from = Math.floor((head * config.num_key_value_heads) / config.num_attention_heads) * dim;
      const query = q.slice(head * dim, (head + 1) * dim);
      const shares = keys.map((key) => Math.exp(dot(query, key.slice(from)) / Math.sqrt(dim)));
      const total = shares.reduce((a, b) => a + b);
      return query.map(
        (_, i) =>
          dot(
            shares,
            values.map((value) => value[from + i]),
          ) / total,
      );
    }).flat();

  const embeddings = weights.get('model.embed_tokens.weight').values;
  let states = tokens.map((token) => [...embeddings.subarray(token * width, (token + 1) * width)]);
  for (let layer = 0; layer < config.num_hidden_layers; layer++) {
    const at = `model.layers.${layer}`;
    const project = (x: string) =>
      states.map((state) => linear(`${at}.self_attn.${x}_proj`, norm(`${at}.input_layernorm`, state)));
    const [q, k, v] = [project('q').map(rotate), project('k').map(rotate), project('v')];
    states = states.map((state, i) => {
      const attended = plus(
        state,
        linear(`${at}.self_attn.o_proj`, attend(q[i], k.slice(0, i + 1), v.slice(0, i + 1))),
      );
      const input = norm(`${at}.post_attention_layernorm`, attended);
      const up = linear(`${at}.mlp.up_proj`, input);
      const gated = linear(`${at}.mlp.gate_proj`, input).map((x, j) => (x / (1 + Math.exp(-x))) * up[j]);
      return plus(attended, linear(`${at}.mlp.down_proj`, gated));
    });
  }
  return linear(
    config.tie_word_embeddings ? 'model.embed_tokens' : 'lm_head',
    norm('model.norm', states.at(-1)),
  );
}
