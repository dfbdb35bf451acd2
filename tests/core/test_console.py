import sys

from runcast._process.console import MAX_CHARACTERS, Listener


def test_it_hears_whole_lines_and_leaves_the_output_alone(capsys):
    listener = Listener()
    sys.stdout.write("10%\r100%\npassword=s3cr3t\nhalf")
    assert listener.read() == "100%\npassword=[redacted]"
    sys.stderr.write(" a line")
    assert listener.read(is_last=True) == "half a line"
    assert capsys.readouterr().out == "10%\r100%\npassword=s3cr3t\nhalf"


def test_a_flood_keeps_its_end(capsys):
    listener = Listener()
    for number in range(50_000):
        print("line", number)
    text = listener.read(is_last=True)
    assert (text[:6], text[-10:]) == ("[...]\n", "line 49999")
    assert MAX_CHARACTERS - 20 < len(text) < MAX_CHARACTERS + 20
