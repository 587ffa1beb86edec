"""Questions about folded stacks."""
from harness import share


def is_cut(frames):
    return any(frame.startswith("[truncated") for frame in frames)


def has_user_part(frames):
    return any(not frame.endswith("_[k]") for frame in frames[1:])


def count(stacks, wanted):
    return sum(samples for frames, samples in stacks if wanted(frames))


def with_frame(text):
    return lambda frames: any(text in frame for frame in frames)


def assert_whole(stacks, least=0.99):
    stacks = [stack for stack in stacks if has_user_part(stack[0])]
    cut = sorted(((samples, ";".join(frames[:5])) for frames, samples in stacks if is_cut(frames)),
                 reverse=True)
    whole = 1 - share(stacks, is_cut)
    print(f"{whole:.2%} whole of {count(stacks, bool)}", *cut[:15], sep="\n")
    assert whole >= least


def assert_spins(stacks, least=0.7):
    """For samples of the program `spin`, whose start-up is slow under emulation."""
    assert share(stacks, lambda frames: not is_cut(frames) and
                 ";main;outer;hot" in ";".join(frames)) >= least, stacks
