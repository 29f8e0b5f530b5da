"""The loop that the service's rate is compared with."""

import time

from running import VALUES

DEVICES, WINDOW, FEATURES, HIDDEN = 1024, 32, 20, 64
ANSWERED_AT_ONCE, WINDOWS_PER_UPDATE = 256, 64


def pytorch_rate(threads: int, seconds: float = 2) -> float:
    """Samples a second of a bare loop that answers each from its device's carried state, and learns it once.

    It is given every advantage: its features are ready and fewer than the service's 31, devices come in fixed groups,
    and an update takes many windows. It has no transport, journal, scaling, blend, intervals or anomaly score.
    """
    import torch

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    lstm, head = torch.nn.LSTM(FEATURES, HIDDEN), torch.nn.Linear(HIDDEN, VALUES)
    parameters = [*lstm.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(parameters, fused=True)
    features = torch.randn(WINDOW + 1, DEVICES, FEATURES)
    groups = features[:WINDOW].split(ANSWERED_AT_ONCE, dim=1)
    states = [tuple(torch.zeros(2, ANSWERED_AT_ONCE, HIDDEN)) for _ in groups]
    lessons = [
        (rows[:-1].contiguous(), rows[1:, :, :VALUES].contiguous()) for rows in features.split(WINDOWS_PER_UPDATE, 1)
    ]

    def one_window_of_every_device() -> None:
        with torch.inference_mode():
            for step in range(WINDOW):
                for number, group in enumerate(groups):
                    states[number] = torch.lstm_cell(group[step], states[number], *parameters[:4])
                    head(states[number][0])
        for inputs, targets in lessons:
            optimizer.zero_grad()
            torch.autograd.backward(torch.nn.functional.huber_loss(head(lstm(inputs)[0]), targets))
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimizer.step()

    one_window_of_every_device()
    rounds, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        one_window_of_every_device()
        rounds += 1
    return rounds * DEVICES * WINDOW / elapsed
