"""A head of one's own: Beta actions, which never leave their bounds. Usage: python examples/beta_head.py [STEPS]"""

import math
import sys

import swath


def log_gamma(x):
    """By Stirling's series, since the array API has no gamma function. It is good to 1e-5 from 1 on."""
    xp, y = swath.namespace(x), x + 3
    series = (y - 0.5) * xp.log(y) - y + 0.5 * math.log(math.tau) + 1 / (12 * y) - 1 / (360 * y**3)
    return series - xp.log(x * (x + 1) * (x + 2))


def digamma(x):
    y = x + 3
    series = swath.namespace(x).log(y) - 1 / (2 * y) - 1 / (12 * y**2) + 1 / (120 * y**4)
    return series - 1 / x - 1 / (x + 1) - 1 / (x + 2)


class Beta(swath.Distribution):
    def __init__(self, a, b, low, width):
        self.a, self.b, self.low, self.width, self.xp = a, b, low, width, swath.namespace(a)

    def mode(self):
        return self.low + self.width * self.a / (self.a + self.b)  # the mean, which is steadier than the peak

    def sample(self, noise):
        return self.low + self.width * noise.generator().beta(self.a, self.b).astype("float32")

    def log_prob(self, actions):
        x = swath.clip((actions - self.low) / self.width, 1e-6, 1 - 1e-6)
        return self.xp.sum((self.a - 1) * self.xp.log(x) + (self.b - 1) * self.xp.log1p(-x) - self.log_scale(), axis=-1)

    def entropy(self):
        a, b = self.a, self.b
        terms = (a + b - 2) * digamma(a + b) - (a - 1) * digamma(a) - (b - 1) * digamma(b)
        return self.xp.sum(self.log_scale() + terms, axis=-1)

    def log_scale(self):
        return log_gamma(self.a) + log_gamma(self.b) - log_gamma(self.a + self.b) + self.xp.log(self.width)


class BetaHead(swath.Head):
    def __init__(self, action_space):
        self.space, self.size = action_space, 2 * action_space.shape[0]

    def __call__(self, weights, outputs, masks):
        shapes, half = 1 + swath.softplus(outputs), self.size // 2  # above 1, so that the density has one peak
        low, high = swath.constant(self.space.low, outputs), swath.constant(self.space.high, outputs)
        return Beta(shapes[..., :half], shapes[..., half:], low, high - low)


config = {"env": "Pendulum-v1", "network": {"head": BetaHead}}

if __name__ == "__main__":
    run = swath.train(config | {"stop": {"steps": float(sys.argv[1]) if len(sys.argv) > 1 else 100_000}})
    player = swath.load_policy(run, network={"head": BetaHead}).player()
    print(f"{run.evaluation}; leaning to the left, it pushes with {player.act([0.98, 0.2, 0.0])}")
