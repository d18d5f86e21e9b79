"""Figures and self-contained HTML. Drawing libraries are imported only when a page is made."""

from gpuskin.report.rcm import dej_report, register_report, simulation_report

__all__ = ["dej_report", "register_report", "simulation_report"]
