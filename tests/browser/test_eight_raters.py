"""`rlhf label` under eight scripted raters, killed and restarted midway."""

import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from rlhf_data import Query

SCRIPT = """if True:
    import signal
    from rlhf.cli.main import main
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore SIGINT.
    main()
"""


@contextmanager
def start_label_command(store, port):
    command = [sys.executable, "-c", SCRIPT, "label", store.directory, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def test_label_command_stores_every_answer_exactly_once(text_store, create_page, open_rater):
    text_store.ask([Query(("a", "b"), str(index)) for index in range(100)])
    expected_answers = []

    def answer_one_query_per_rater():
        for name, rater in raters.items():
            is_first_item_left = rater.get_responses()[0] == "a"
            expected_answers.append((rater.get_query_id(), name, float(is_first_item_left)))
        for rater in raters.values():
            rater.page.keyboard.press("ArrowLeft")

    def get_stored_answers():
        return sorted(
            (answer.query_id, answer.preference.labeller, answer.preference.comparisons[0].p)
            for answer in text_store.answers()
        )

    with ExitStack() as stack:
        first_process, url = stack.enter_context(start_label_command(text_store, 0))
        names = [f"script-{index}" for index in range(8)]
        raters = {name: open_rater(url, name, create_page()) for name in names}
        answer_one_query_per_rater()
        for rater in raters.values():
            rater.wait_until_saved()
        acknowledged_answers = set(expected_answers)
        answer_one_query_per_rater()
        first_process.kill()  # While answers are in flight.
        first_process.wait()
        assert acknowledged_answers <= set(get_stored_answers())
        answer_one_query_per_rater()  # Offline, on the preloaded query.

        second_process, _ = stack.enter_context(start_label_command(text_store, urlsplit(url).port))
        answer_one_query_per_rater()
        for rater in raters.values():
            rater.wait_until_saved()
        second_process.send_signal(signal.SIGINT)
        output = second_process.stdout.read()
        assert second_process.wait() == 0

    assert get_stored_answers() == sorted(expected_answers)
    assert len({query_id for query_id, _, _ in expected_answers}) == 32
    assert re.findall(r"^(script-\d) +4 ", output, re.MULTILINE) == names
