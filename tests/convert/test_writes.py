"""Writes in place, views, and what autograd does not see."""

import pytest

from tests.convert.agreement import Program, assert_agrees, cases, normal, torch


class Writes:
    def in_place_arithmetic(self, x):
        y = x * self.w
        y += x
        return y.mul_(2).relu_(), y

    def through_slices(self, x):
        y = x * self.w
        y[1] = x[0]
        y[:, 1::2] *= 3
        y[..., -1:].add_(self.w[:, :1])
        y[2:2] = 7
        return y

    def through_a_transpose_and_a_reshape(self, x):
        y = x + self.w
        y.t()[1:3].mul_(2)
        y.view(2, 6)[1, 1:4] = x[:, 0]
        y.view(3, 2, 2).permute(2, 0, 1).unsqueeze(0)[0, 1].neg_()
        return y

    def seen_by_an_earlier_view(self, x):
        y = x + self.w
        row, (left, right) = y[0], y.detach().split(2, 1)
        y.mul_(3)
        return row, left * right

    def through_a_diagonal_and_strides(self, x):
        y = x + self.w
        y.diagonal(1).mul_(5)
        y.as_strided((2, 2), (5, 2), 1).sub_(x[:2, :2])
        z = (x * x)[:, :3].clone().fill_diagonal_(2)
        return y, z, y.t().as_strided((3, 4), (2, 1))

    def not_through_a_copy(self, x):
        y = x + self.w
        y.t().reshape(-1).zero_()
        y.t().contiguous().zero_()
        y[[0, 1]].zero_()
        y.contiguous().to(y.dtype).flatten()[0] = 1
        return y

    def into_a_constant(self, x):
        y = torch.zeros(3, 4, dtype=x.dtype)
        view = y[1:]
        for i in range(3):
            y[i] = x[i] * self.w[i] + y[i - 1]
        z = torch.tensor([1.0, 2.0, 3.0, 4.0], dtype=x.dtype)
        z += x[0]
        return view, z, x.new_empty(4).copy_(self.w[0])

    def by_masks(self, x):
        y = x * self.w
        y[x > 0] = 0.5
        y[x[:, 0] > 0] = self.w[0]
        y[:, x[0] < 0] = -1
        y[x == x.amax(1, keepdim=True)] = self.w[:, 0]
        return y.masked_fill_(x < -1, 2)

    def by_indices(self, x):
        y = x * self.w
        y[torch.arange(3), x.argmax(1)] += self.w[:, 0]
        y[:, x[0].argsort()[:2]] = x[:, :2]
        y.index_add_(0, torch.tensor([0, 0]), x[:2])
        return y.scatter_(1, x.argmin(1, keepdim=True), 3.0)

    def at_a_traced_position(self, x):
        y, i = x * self.w, x[0].argmax()
        y[1:, i] = x[0, :2]
        y[..., i].mul_(2)
        return y, y[None, :, i], torch.arange(4.0)[i]

    def with_out(self, x):
        y, z = torch.empty(0, dtype=x.dtype), torch.zeros(2, 3, 4, dtype=x.dtype)
        torch.add(x.detach(), self.b, out=y)
        torch.mul(y, 2, out=z[1])
        return y * self.w, z

    def to_the_shape(self, x):
        y = x * self.w
        y.t_().unsqueeze_(0)
        y[0, 1] = 0
        return y.squeeze_(0)

    def to_an_argument(self, x):
        return x.mul_(2) * self.w

    def to_a_buffer(self, x):
        self.b.mul_(0.9).add_(x.detach(), alpha=0.1)
        self.b[0, 0] = 5
        return x * self.b

    def assigning_a_buffer(self, x):
        self.b = torch.cat([self.b, (x * self.w).detach()])
        return x * self.b[3:]

    def to_a_buffers_data(self, x):
        self.b.data.mul_(2)
        self.b.data = self.b.data + x.data
        self.b.data[1] = 0
        return x * self.b

    def to_data_keeps_the_gradient(self, x):
        y, z = x * self.w, x + self.w
        y.data = y.data.sign()
        z.data.clamp_(-0.5, 0.5)
        return y * x, z * x

    def without_gradients(self, x):
        y = x * self.w
        with torch.no_grad():
            y[1].round_()
            scale, row = y.abs().max(), y[0]
            with torch.enable_grad():
                z = x * 2
        with torch.inference_mode():
            shift = x.exp()
        return y / scale + row.clone() + z + shift.clone()

    def to_a_detached_alias(self, x):
        y = x * 2
        alias = y.detach()
        alias.add_(self.w)
        z = (x * 3).detach_()
        return y, alias, z * self.w


@cases(Writes)
def test_a_write_means_what_it_does_in_pytorch(function, x64):
    assert_agrees(Program(function), normal(3, 4).requires_grad_())


class Values:
    def branches_on_constants(self, x):
        lengths = torch.arange(3) + 1
        if (lengths > 0).all() and torch.equal(lengths, torch.ones_like(x[:, 0]).cumsum(0).long()):
            x = x[:, : lengths.max().item()] * float(lengths.sum()) * sum(lengths.tolist())
        return x[lengths.numpy() > 1], self.w[lengths > 1], (lengths == 2).nonzero()

    def tensors_as_numbers(self, x):
        top = x.detach().max()
        listed = torch.tensor([[top, 1.0], [x[0, 0].detach(), top]], dtype=x.dtype)
        return torch.full((2,), top) * self.w[0, :2], x.new_full((2,), top), listed

    def requires_grad(self, x):
        flags = [self.w, self.b, self.w * 2, self.w.detach(), self.b + 1]
        return x * sum(2**i for i, each in enumerate(flags) if each.requires_grad)

    def parameters(self, x):
        return x + sum(
            p.square().sum() for p in self.parameters() if isinstance(p, torch.nn.Parameter)
        )

    def ties(self, x):
        y = (x * self.w).round().detach().clamp(-1, 0) + (x - x.detach())
        return y.max(1), y.min(0, keepdim=True), y.max(), y.amax(1), y.clamp(-1, 0), y.abs()

    def ties_whose_shares_do_not_add_up(self, x):
        y, level = x - x.detach(), self.w - self.w.detach()
        index = torch.tensor([[0, 0, 1, 2]] * 3)
        return (
            (y - 1).clamp(level, level * 2),
            level.scatter_reduce(1, index, y, "amax", include_self=False),
            torch.cdist(y + 1, level, p=torch.inf),
        )

    def an_entry_written_twice(self, x):
        twice, y = torch.tensor([1, 1, 0]), self.w.clone()
        y[twice] = x
        index = twice[:, None].expand(3, 4)
        return y, self.w.scatter(0, index, x), self.w.index_copy(0, twice, x)

    def a_number_outside_a_narrow_range(self, x):
        return (x.abs() * 100).to(torch.uint8) < 300

    def a_packed_sequence(self, x):
        rnn = torch.nn.utils.rnn
        packed = rnn.pack_padded_sequence(x * self.w, [2, 4, 1], True, enforce_sorted=False)
        return packed.data, rnn.pad_packed_sequence(packed)

    def squeezing_a_longer_dim(self, x):
        return (x * self.w)[None].squeeze(1).squeeze((0, 2))

    def dtypes(self, x):
        counts = (x > 0).sum(1)
        return counts / 2, counts.int() * 2, x.bool(), (x * 3).long(), x.float().view(torch.int32)

    def vmap(self, x):
        return torch.vmap(lambda row: row.outer(self.w[0]).sum(0))(x)

    def profiling(self, x):
        with torch.profiler.record_function("product"):
            return x * self.w


@cases(Values)
def test_a_value_means_what_it_does_in_pytorch(function, x64):
    assert_agrees(Program(function), normal(3, 4).requires_grad_())


@pytest.mark.parametrize("layer", ["BatchNorm1d", "InstanceNorm1d"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("momentum", [0.3, None])
def test_running_statistics_follow_pytorchs(layer, training, momentum, x64):
    norm = getattr(torch.nn, layer)(4, momentum=momentum, affine=True, track_running_stats=True)
    norm.double()(normal(5, 4, 3, seed=3))
    module = torch.nn.Sequential(norm, torch.nn.Tanh(), norm).train(training)
    assert_agrees(module, normal(5, 4, 3).requires_grad_())
