import random
from xml.etree.ElementTree import fromstring, tostring

import pytest

from shardwright.formats.inputs.paired.chunk import BadAnnotation
from shardwright.formats.inputs.voc.parsing import Parser

MARKUPS = [
    "<annotation><filename>{}</filename><object><name>{}</name></object></annotation>",
    '\n<?xml version="1.0"?>\r\n<annotation>\r\n\t<a k="v">{}</a>\r\n\t<b>{}</b>\r\n</annotation>',
    "<annotation><!-- <a>{}</a> --><a>{}</a></annotation>",
    "<annotation><a><b>{}</b>{}</a></annotation>",
    "<annotation><a><![CDATA[<b>{}</b>]]></a><c>{}</c></annotation>",
    "<annotation><a>x<!-- c -->{}</a><b>{}</b></annotation>",
    "<annotation><a>&#xe000;</a><b><c/>{}</b><d>{}</d></annotation>",
]
TEXTS = ["", " ", "12", "3.5", "traffic light", "a &amp; b", "a > b", "café", "two\r\nlines", "x]]", "'q\""]


def test_a_reused_tree_holds_what_a_fresh_parse_gives():
    draw, parser = random.Random(0), Parser()
    for _ in range(3000):
        content = draw.choice(MARKUPS).format(draw.choice(TEXTS), draw.choice(TEXTS)).encode()
        assert tostring(parser.parse(content)) == tostring(fromstring(content.lstrip())), content


def test_files_that_all_differ_in_markup_are_parsed():
    parser = Parser()
    for number in range(600):
        assert parser.parse(f"<annotation><a{number}>v</a{number}></annotation>".encode()).findtext(f"a{number}") == "v"


@pytest.mark.parametrize("text", ["a & b", "a < b", "a ]]> b", "\x01"])
def test_a_broken_file_is_refused_after_a_whole_one_like_it(text):
    parser = Parser()
    parser.parse(MARKUPS[0].format("a.jpg", "cat").encode())
    with pytest.raises(BadAnnotation, match="does not parse"):
        parser.parse(MARKUPS[0].format("a.jpg", text).encode())
